"""Ufuncs, operators, and other functions that treat each element alone."""
