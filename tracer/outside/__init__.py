"""What a call takes from outside.

`reads` turns it into inputs and guards, by what `history` has seen change. `strides` says how an array lies
in memory, and `watching` notices when a call of unknown code changes what was read.
"""
