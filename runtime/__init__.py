"""Loads native code and calls it. Internal."""
