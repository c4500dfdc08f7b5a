"""What a call takes from outside.

`reads` makes a stand-in for each object, `inputs` a parameter for each number or array, and `guards` states
what is compiled in, by what `history` has seen change. Each of the three extends the next one's class.
`strides` says how an array lies in memory, and `watching` notices when unknown code changes what was read.
"""
