"""Vector, lexical and fuzzy search. No workspace and no torch."""
