"""One local page over `ask` and the look-ups."""
