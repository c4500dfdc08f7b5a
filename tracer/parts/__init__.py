"""Lets Python and native code share a call of a function that cannot be compiled whole.

`driver` writes the function anew, so that it offers each part to native code and can go on from any
statement at which that hands back. `handover` is the other side: it traces a part and its ways out.
`turns` has the clock by which a long loop takes one.
"""
