"""Knowledge graph embeddings and word vectors."""
