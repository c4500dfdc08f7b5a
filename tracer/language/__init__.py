"""The meaning of Python's syntax, over plain objects, stand-ins and traced values.

`source` finds a function's syntax tree and `scopes` says which of its names are live. `statements` and
`expressions` walk it, and hand each step to the module of its name: `names`, `attributes`, `containers`,
`operations`, `iteration`, `exceptions`, `calls` or `native_calls`. A function whose text is lost runs in
`sourceless`.
"""
