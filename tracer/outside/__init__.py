"""The edge of a call.

`reads` turns what the function takes from outside into inputs and guards, by what `history` has seen change.
`results` describes what it leaves there: its value, and its `stores` to attributes, items and globals.
`unwinding` keeps those stores when the call fails.
"""
