"""From an index as Python writes it to a position that is inside the array, with as few checks as will do."""

from typing import NamedTuple

import numpy as np

from varjit.graph.core import INDEX, Var
from varjit.graph.sizes import Size, maximum, minimum
from varjit.tracer.context import current
from varjit.tracer.errors import Raises
from varjit.tracer.facts import Condition
from varjit.tracer.numpy_rules.conversion import apply, as_integer, as_size, checked_integer
from varjit.tracer.numpy_rules.integer_bounds import bounds
from varjit.tracer.objects import Value

_UNSIGNED = np.dtype(np.uint64)
_BEYOND_ANY_ARRAY = 2**62
_OUT_OF_BOUNDS = "index {0} is out of bounds for axis {1} with size {2}"


class Stride(NamedTuple):
    """The positions `start + step * k` for each `k` below `length`."""

    start: Size
    step: Size
    length: Size


def proven_position(index: Size, extent: Size) -> Size | None:
    """The position, if the index is in range without a check."""
    facts = current().facts
    if not facts.ensure(extent - 1 - index):
        return None
    if facts.ensure(index):
        return index
    if not facts.ensure(index + extent):
        return None
    return index + extent * (1 if facts.ensure(-index - 1) else minimum(maximum(-index, 0), 1))


def checked_position(index: Size | Var, extent: Size, axis: int) -> Size:
    context = current()
    if not isinstance(index, Var):
        if (proven := proven_position(index, extent)) is not None:
            return proven
        if isinstance(index, int) and abs(index) > _BEYOND_ANY_ARRAY:
            raise Raises(IndexError("cannot fit 'int' into an index-sized integer"))
        if (is_forward := context.facts.decide(index)) is not None:
            inside = Condition(extent - 1 - index if is_forward else index + extent)
            context.check(inside, IndexError, _OUT_OF_BOUNDS, index, axis, extent)
            return index if is_forward else index + extent
    given = checked_integer(context.index(index), INDEX)
    wrapped, inside_var = _wrap(given, extent)
    if inside_var is not None:
        context.check(inside_var, IndexError, _OUT_OF_BOUNDS, given, axis, extent)
    return context.bind(wrapped, 0, extent - 1)


def checked_positions(indices: Var, extent: Size, axis: int) -> Var:
    """Int64 indices as positions that are safe to use even before their check has run."""
    context = current()
    wrapped, inside = _wrap(indices, extent)
    if inside is None:
        return wrapped
    message = "an index is out of bounds for axis {0} with size {1}"
    context.check(inside, IndexError, message, axis, extent, deferrable=context.facts.ensure(extent - 1))
    return apply("where", inside, wrapped, 0)


def _wrap(indices: Var, extent: Size) -> tuple[Var, Var | None]:
    """Count negative indices from the end. Also gives whether each is in range, unless all must be."""
    context, (low, high) = current(), bounds(indices)
    is_forward = context.facts.ensure(low)
    wrapped = indices if is_forward else _from_the_end(indices, extent)
    if (is_forward or context.facts.ensure(low + extent)) and context.facts.ensure(extent - 1 - high):
        return wrapped, None
    unsigned = (context.builder.cast(var, _UNSIGNED) for var in (wrapped, context.index(extent)))
    return wrapped, apply("less", *unsigned)


def _from_the_end(indices: Var, extent: Size) -> Var:
    return apply("where", apply("less", indices, 0), apply("add", indices, current().index(extent)), indices)


def stride(key: slice, extent: Size) -> Stride:
    """What `slice.indices` means for an extent that may be symbolic."""
    context = current()
    step = 1 if key.step is None else as_size(key.step)
    if isinstance(step, int):
        step = max(-_BEYOND_ANY_ARRAY, min(step, _BEYOND_ANY_ARRAY))
    context.check(Condition(step, "!="), ValueError, "slice step cannot be zero")
    is_forward = context.facts.decide(step)
    if is_forward is None:
        message = "a slice step that depends on the data must be positive in compiled code"
        context.check(Condition(step), ValueError, message, rerun=True)
    if is_forward is False:
        start = extent - 1 if key.start is None else _clamp(key.start, extent, -1, extent - 1)
        stop = -1 if key.stop is None else _clamp(key.stop, extent, -1, extent - 1)
        return Stride(start, step, context.length(count_steps(start - stop, -step)))
    start = 0 if key.start is None else _clamp(key.start, extent, 0, extent)
    stop = extent if key.stop is None else _clamp(key.stop, extent, 0, extent)
    return Stride(start, step, context.length(count_steps(stop - start, step)))


def count_steps(distance: Size, step: Size) -> Size:
    """How many positive steps begin within a distance."""
    return (current().facts.maximum(distance, 0) - 1) // step + 1


def _clamp(bound: Value, extent: Size, least: Size, most: Size) -> Size:
    context, found = current(), as_integer(bound)
    facts = context.facts
    if isinstance(found, int):
        found = max(-_BEYOND_ANY_ARRAY, min(found, _BEYOND_ANY_ARRAY))
    if not isinstance(found, Var) and facts.cannot_overflow(found):
        if facts.ensure(found):
            return facts.minimum(found, most)
        if facts.ensure(-found - 1):
            return facts.maximum(found + extent, least)
    var = context.index(found)
    if var.dtype == _UNSIGNED:
        var = apply("minimum", var, _BEYOND_ANY_ARRAY)
    var = context.builder.cast(var, INDEX)
    if not facts.ensure(bounds(var)[0]):
        var = apply("maximum", _from_the_end(var, extent), context.index(least))
    return context.bind(apply("minimum", var, context.index(most)), least, most)
