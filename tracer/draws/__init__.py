"""Random draws that native code makes on the caller's own generator, with NumPy's or Python's stream.

    calls           recognises a draw, and leaves to a host call what has no rule
    streams         a generator, and the ops that advance it
    layouts         where a generator keeps its state, checked against live ones
    distributions   NumPy's distributions, as a table
    sampling        NumPy's integers, choice, shuffle and permutation
    random_module   the methods of `random.Random`
    sequences       shuffling and choosing from lists and the like

A parameter's error is a check before the draw. An integer's bounds are kept, which spares checks after it.
"""
