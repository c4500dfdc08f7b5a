"""The program representation that every other part shares.

`sizes` and `index_map` describe shapes and indexing, `core` the vars and ops, and `ops` the primitives.
`boundary` describes how a Python call reaches a graph's parameters and gets its results back.
"""
