"""Python's own numbers, and the builtins and `math` functions that take them."""
