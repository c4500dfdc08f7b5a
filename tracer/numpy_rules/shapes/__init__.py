"""Functions that move, repeat, join or split elements without computing new ones."""
