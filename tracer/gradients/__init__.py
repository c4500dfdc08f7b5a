"""What gradients do while they are traced. The derivatives themselves are in `graph.derivatives`.

`rules` has each transform. `recording` traces the function on `copies` of its arguments, whose floats `trees`
takes out, and differentiates it. `custom` traces a user's derivative, and `errors` refuses a misuse.
"""
