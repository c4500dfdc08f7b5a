"""The loop IR and its transformations. Only `vectors` is told anything about the processor."""
