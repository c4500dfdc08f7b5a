"""What varjit's own callables do when traced code calls them.

`custom_ops` traces a user's op, whose results `inference` declares. `inlining` copies in a finished trace.
"""
