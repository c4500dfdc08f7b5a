"""A graph as a C library: one object that holds the program, a typed wrapper and the runtime's services."""

from varjit.export.c.library import write_library

__all__ = ["write_library"]
