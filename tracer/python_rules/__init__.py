"""What builtins and standard functions do with traced values, as `numpy_rules` says for NumPy's.

`table` is the registry, which `python_builtins` and `iterators` fill. A function that loops or branches is
`written_out` in plain Python and traced like the user's own code, as is the loop of `vectorize`.
"""
