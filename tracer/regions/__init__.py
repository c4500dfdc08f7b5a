"""Branches and loops that depend on the data, as ops with blocks.

`branches` and `loops` trace each block from a saved state and see what it changed. Only vars can leave a
block, so each changed value is laid out in one of the `forms`, and `joins` widens a form until it fits
every path. The rest deals with what that merging makes:

- `mixed_numbers`: a number that is Python's on one path and NumPy's on another;
- `list_forms` and `buffered_lists`: a list whose length is not known;
- `raising`: an exception on some paths only.

`flags` finds the loops that wait for a change from outside.
"""
