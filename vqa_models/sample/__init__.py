"""The demo's sample: facts, articles, scenes and questions written by a language model.

None of it comes from ConceptNet, Wikipedia or a VQA dataset, and the scenes describe no real photos.
"""
