"""Calls that Python makes in their place in the compiled program.

`expectations` works out what a call will do, `result_types` lays its result out as vars, `arguments` makes
the objects that it is given, and `host_calls` emits the op.
"""
