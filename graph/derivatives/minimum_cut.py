"""The cheapest way to separate two nodes of a network, by shortest augmenting paths."""

from collections import defaultdict, deque
from collections.abc import Hashable
from itertools import pairwise


class Network:
    def __init__(self) -> None:
        self._spare: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)

    def connect(self, start: Hashable, end: Hashable, capacity: int) -> None:
        self._spare[start][end] = capacity
        self._spare[end].setdefault(start, 0)

    def cut(self, source: Hashable, sink: Hashable) -> set[Hashable]:
        """The smallest side of a minimum cut that holds the sink."""
        while source in (onward := self._paths(source, sink)):
            path = [source]
            while path[-1] != sink:
                path.append(onward[path[-1]])
            flow = min(self._spare[start][end] for start, end in pairwise(path))
            for start, end in pairwise(path):
                self._spare[start][end] -= flow
                self._spare[end][start] += flow
        return set(onward)

    def _paths(self, source: Hashable, sink: Hashable) -> dict[Hashable, Hashable]:
        """For each node that can still send to the sink, the next on its way. Stops at the source."""
        onward, pending = {sink: sink}, deque([sink])
        while pending and source not in onward:
            end = pending.popleft()
            for start in self._spare[end]:
                if start not in onward and self._spare[start][end]:
                    onward[start] = end
                    pending.append(start)
        return onward
