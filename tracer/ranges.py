"""A `range` whose bounds are not known until the program runs."""

from collections.abc import Sequence

from varjit.graph import sizes
from varjit.graph.core import Var
from varjit.graph.sizes import Size
from varjit.tracer.context import Context
from varjit.tracer.errors import NeedsPython
from varjit.tracer.facts import Condition
from varjit.tracer.numpy_rules import integer_bounds
from varjit.tracer.numpy_rules.conversion import LARGEST_SIZE, apply, as_size
from varjit.tracer.objects import Indexed, Value
from varjit.tracer.values import from_size


def as_count(number: Value) -> Size:
    """An int to count from, to or by. It leaves room for the counting, which is not checked."""
    size = as_size(number)
    if isinstance(size, int) and abs(size) >= 2**62:
        raise NeedsPython("a loop counts with ints of more than 62 bits")
    return size


def range_of(context: Context, bounds: Sequence[Value]) -> Indexed:
    found = [as_count(bound) for bound in bounds]
    start, stop, step = (0, *found, 1) if len(found) == 1 else (*found, 1)[:3]
    context.check(Condition(step, "!="), ValueError, "range() arg 3 must not be zero")
    return _range(context, start, stop, step)


def range_of_vars(context: Context, bounds: Sequence[Var | int]) -> Indexed:
    """For bounds that were those of a range before they crossed a block's edge, and so need no check."""
    start, stop, step = (
        context.bind(bound, -LARGEST_SIZE, LARGEST_SIZE) if isinstance(bound, Var) else bound
        for bound in bounds
    )
    return _range(context, start, stop, step)


def _range(context: Context, start: Size, stop: Size, step: Size) -> Indexed:
    count = _length(context, stop - start, step)
    return Indexed(
        range, count, lambda k: from_size(start + k * step), bounds=tuple(map(from_size, (start, stop, step)))
    )


def _length(context: Context, span: Size, step: Size) -> Size:
    """How many items a range has, or a negative number for none."""
    is_rising = context.facts.decide(step)
    magnitude = sizes.maximum(step, -step) if is_rising is None else step if is_rising else -step
    stride = context.facts.maximum(magnitude, 1)
    rising, falling = ((distance + stride - 1) // stride for distance in (span, -span))
    if is_rising is not None:
        return rising if is_rising else falling
    count = apply("where", context.test(Condition(step)), context.index(rising), context.index(falling))
    return context.bind(count, *integer_bounds.bounds(count))
