"""Immutable artifacts, and the folder that holds them."""
