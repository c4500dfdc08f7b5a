"""Functions that make an array from a shape, a range or other values."""
