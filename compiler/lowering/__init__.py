"""From a graph to the loop IR.

`expand` rewrites ops into the few that have loops, `placement` chooses which values get memory,
`nests` turns an array into loops over its elements, `storage` keeps track of what is where, and
`program` walks the graph.
"""
