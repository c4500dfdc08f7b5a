"""Turns a graph into machine code. Internal."""
