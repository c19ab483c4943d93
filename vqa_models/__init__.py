"""Visual question answering models that use the knowledge."""
