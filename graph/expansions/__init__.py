"""Routines written as ordinary ops, for where NumPy's own are too slow to call or are not at hand."""
