"""How many element operations some ops make, as far as their sizes tell before the program runs."""

from collections import Counter
from collections.abc import Iterable, Set

from varjit.graph import ops, sizes
from varjit.graph.core import Op
from varjit.graph.sizes import Size, Symbol


def work(program: Iterable[Op], known: Set[Symbol], limit: int) -> Size:
    """An estimate over the `known` symbols. It is `limit` if the data decides, or if it is no less anyway."""
    counts: Counter[Size] = Counter()
    for op in program:
        inner = sum(work(nested.ops, known, limit) for nested in op.blocks)
        if isinstance(op.primitive, ops.Loop):
            count = op.primitive.count
            parts = [limit if count is None else sizes.maximum(count, 0) * (inner + 1)]
        elif isinstance(op.primitive, ops.Update):
            parts = [op.inputs[1].size]
        elif isinstance(op.primitive, ops.View):
            parts = [op.outputs[0].size]
        elif op.blocks:
            parts = [inner]
        elif isinstance(op.primitive, ops.HostCall) and op.primitive.before_error:
            parts = []
        else:
            parts = [*{var.size for var in (*op.inputs, *op.outputs)}]
        counts.update(part if sizes.symbols_of([part]) <= known else limit for part in parts)
    total = sum(size * count for size, count in counts.items())
    return limit if sizes.interval(total)[0] >= limit else total
