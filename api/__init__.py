"""A tracing JIT for NumPy."""
