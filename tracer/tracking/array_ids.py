"""Tells at run time whether two merged arrays are one, for a function that returns both.

    for i in range(n):
        current = step(current)
        if cost(current) < cost(best):
            best = current
    return best, current

An array's *id* is the place that made it and the iteration of each loop around that place, so no two
arrays of a call share one. It crosses every merge as a few integers beside the contents. That starts only
in the attempt after one that needed it.
"""

from __future__ import annotations

import functools

from varjit.graph.core import Var
from varjit.graph.sizes import Size
from varjit.tracer.attempts import Attempts, Decision
from varjit.tracer.context import current
from varjit.tracer.tracking.state import Region
from varjit.tracer.values import Array, Storage

MOST_LOOPS = 3
PARTS = 1 + MOST_LOOPS


class ArrayIds:
    def __init__(self, attempts: Attempts, regions: list[Region]) -> None:
        self.are_carried = attempts.cause(Decision.CARRY_ARRAY_IDS) is not None
        self.are_exact = True
        """False once an array has been merged whose id does not say what memory it is, such as a view."""
        self.merged: dict[Storage, list[Var]] = {}
        self._regions = regions

    def of(self, array: Array) -> list[Var]:
        storage = array.storage
        self.are_exact &= array is storage.memory.owner
        if storage in self.merged:
            return self.merged[storage]
        loops = self._regions if storage.origin is None else ()
        indices = [loop.index for loop in loops if not loop.entry.is_old_storage(storage)]
        self.are_exact &= len(indices) <= MOST_LOOPS
        # Zeros are left for the blanks that stand in for an array on a path that has none.
        parts: list[Size] = [storage.serial + 1, *indices, *[0] * MOST_LOOPS]
        return [current().index(part) for part in parts[:PARTS]]

    def find(self, array: Array, others: list[Array]) -> Var:
        """Which of the others an array is, counted from 1, or else 0."""
        context = current()
        apply, found = context.builder.elementwise, context.index(0)
        for number, other in enumerate(others, 1):
            tests = (apply("equal", *pair) for pair in zip(self.of(array), self.of(other)))
            is_same = functools.reduce(functools.partial(apply, "logical_and"), tests)
            found = apply("where", is_same, context.index(number), found)
        return found
