"""From Wikipedia to sentences, and retrieval among them."""
