"""The best hand-written form of a program for each peer, under the program's own name.

A form has the same freedom as varjit: it may add in another order, and no more. It keeps the algorithm,
so it may call a fused library routine such as softmax, but not LAPACK in place of a written-out loop.
"""
