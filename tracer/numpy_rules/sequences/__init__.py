"""Functions of elements in their order along an axis."""
