"""Times a function under several systems, each in a process of its own, after checking its results."""
