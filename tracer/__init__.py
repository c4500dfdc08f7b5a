"""Turns a Python function into a graph, and what it read into guards. Internal."""
