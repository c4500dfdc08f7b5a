"""Places the boxes of a directed graph in rows, top to bottom, without Graphviz.

An edge that skips rows gets a thin lane in each of them, so that it never crosses a box. Rows are then
ordered, and their items moved, towards the mean position of their neighbours.
"""

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Generic, TypeVar

Node = TypeVar("Node", bound=Hashable)
Point = tuple[float, float]
ROW_GAP, BOX_GAP, LANE_GAP = 34, 18, 10
_SWEEPS = 8


@dataclass(eq=False)
class Placed:
    """A box, or with no width a lane. `x` is its centre and `y` its top."""

    width: float
    height: float
    row: int = 0
    x: float = 0
    y: float = 0
    above: list["Placed"] = field(default_factory=list)
    below: list["Placed"] = field(default_factory=list)


@dataclass
class Arrangement(Generic[Node]):
    width: float
    height: float
    items: dict[Node, Placed]
    routes: dict[tuple[Node, Node], list[Point]]


def _assign_rows(items: Mapping[Node, Placed], edges: list[tuple[Node, Node]]) -> None:
    """Each box goes below what it reads, and one that reads nothing just above its first reader."""
    waiting = {node: {source for source, target in edges if target == node} for node in items}
    while waiting:
        node = next((n for n, sources in waiting.items() if sources.isdisjoint(waiting)), next(iter(waiting)))
        items[node].row = 1 + max((items[source].row for source in waiting.pop(node)), default=-1)
    for node in items.keys() - {target for _, target in edges}:
        items[node].row = (
            min((items[target].row for source, target in edges if source == node), default=1) - 1
        )


def _gap(left: Placed, right: Placed) -> float:
    """The least distance between the centres of neighbours."""
    return (left.width + right.width) / 2 + (BOX_GAP if left.width or right.width else LANE_GAP)


def _mean(positions: list[tuple[float, Placed]]) -> float:
    """Large boxes count for most, so that they line up and the rest goes round them."""
    return fmean([x for x, _ in positions], [1 + (item.width * item.height) ** 2 for _, item in positions])


def _spread(row: list[Placed], wanted: Mapping[Placed, float]) -> None:
    """The positions nearest to those wanted that keep the order and the gaps: isotonic regression."""
    offsets = dict(zip(row, itertools.accumulate(map(_gap, row, row[1:]), initial=0.0)))
    groups: list[list[tuple[float, Placed]]] = []
    for item in row:
        groups.append([(wanted[item] - offsets[item], item)])
        while len(groups) > 1 and _mean(groups[-2]) > _mean(groups[-1]):
            groups[-2:] = [groups[-2] + groups[-1]]
    for group in groups:
        start = _mean(group)
        for _, item in group:
            item.x = start + offsets[item]


def _arrange(rows: list[list[Placed]]) -> None:
    for sweep in range(_SWEEPS):
        for row in rows if sweep % 2 == 0 else reversed(rows):
            wanted = {}
            for item in row:
                near = (item.below or item.above) if sweep % 2 else (item.above or item.below)
                wanted[item] = _mean([(other.x, other) for other in near]) if near else item.x
            row.sort(key=wanted.__getitem__)
            _spread(row, wanted)


def _straighten(run: list[Placed], rows: list[list[Placed]]) -> None:
    """Moves the lanes of one box's edges into line, if their neighbours leave room."""
    pairs = [pair for row in rows for pair in itertools.pairwise(row)]
    low = max((a.x + _gap(a, b) for a, b in pairs if b in run), default=-math.inf)
    high = min((b.x - _gap(a, b) for a, b in pairs if a in run), default=math.inf)
    if low <= high:
        x = min(max(run[0].x, low), high)
        for lane in run:
            lane.x = x


def lay_out(sizes: Mapping[Node, Point], links: Iterable[tuple[Node, Node]]) -> Arrangement[Node]:
    """`sizes` gives each box's width and height. A link that would close a cycle gets no route."""
    items = {node: Placed(*size) for node, size in sizes.items()}
    edges = list(dict.fromkeys(links))
    _assign_rows(items, edges)
    lanes: dict[tuple[Node, int], Placed] = {}
    chains = {}
    for source, target in edges:
        first, last = items[source], items[target]
        if first.row < last.row:
            # The edges that leave one box share their lanes.
            shared = [lanes.setdefault((source, r), Placed(0, 0, r)) for r in range(first.row + 1, last.row)]
            chain = chains[source, target] = [first, *shared, last]
            for upper, lower in itertools.pairwise(chain):
                if lower not in upper.below:
                    upper.below.append(lower)
                    lower.above.append(upper)
    everything = [*items.values(), *lanes.values()]
    rows = [[item for item in everything if item.row == r] for r in sorted({i.row for i in everything})]
    _arrange(rows)
    for node in reversed(items):
        if run := [lane for (source, _), lane in lanes.items() if source == node]:
            _straighten(run, rows)

    left = min((item.x - item.width / 2 for item in everything), default=0)
    top, bottoms = 0.0, {}
    for row in rows:
        height = max(item.height for item in row)
        for item in row:
            item.x, item.y = item.x - left, top + (0 if item.above else height - item.height)
        bottoms[row[0].row], top = top + height, top + height + ROW_GAP

    def port(item: Placed, towards: Placed) -> float:
        reach = max(item.width / 2 - BOX_GAP, 0)
        return item.x + max(-reach, min(reach, (towards.x - item.x) / 2))

    routes = {}
    for edge, (first, *shared, last) in chains.items():
        x = port(first, [*shared, last][0])
        points = [(x, first.y + first.height), (x, bottoms[first.row])]
        points += [point for lane in shared for point in ((lane.x, lane.y), (lane.x, bottoms[lane.row]))]
        routes[edge] = [*points, (port(last, [first, *shared][-1]), last.y)]
    width = max((item.x + item.width / 2 for item in everything), default=0)
    return Arrangement(width, max(top - ROW_GAP, 0), items, routes)
