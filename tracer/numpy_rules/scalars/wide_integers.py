"""Python's ints beyond int64, as hashes and random generators use them.

    state * 6364136223846793005 + 1         known by its low 64 bits, and by how it was made
    (...) % 2**64                           exact again, in [0, 2**64)

The low bits of a sum, product, left shift or bitwise operation depend only on those of the operands, so
these wrap around in a uint64 and need no check. Bounds tell when the low bits are the whole number. Any
other use of a `WideInt` takes it `narrowed`, under the usual check that leaves the rest to Python.
"""

import functools
import operator
from typing import Any

import numpy as np

from varjit.graph import sizes
from varjit.graph.core import INDEX, Var
from varjit.tracer.context import current
from varjit.tracer.errors import NeedsPython, NoLowering
from varjit.tracer.numpy_rules import call
from varjit.tracer.numpy_rules.conversion import FLOAT, apply, as_var
from varjit.tracer.numpy_rules.integer_bounds import bounds
from varjit.tracer.numpy_rules.scalars.python_numbers import insist, require_fits
from varjit.tracer.objects import Choice, WideInt
from varjit.tracer.values import Scalar, scalar, type_of

UNSIGNED = np.dtype(np.uint64)
MODULUS, HALF = 2**64, 2**63

_STAYS_WIDE = 2**62
"""A result that may be this large is likely to meet wide ones again after a branch, as in a CRC."""
_UNBOUNDED = 2**200
"""Bounds that reach half as many bits are given up, and become minus and plus this."""

WRAPPING = {
    operator.add: "add", operator.sub: "subtract", operator.mul: "multiply", operator.lshift: "left_shift",
    operator.and_: "bitwise_and", operator.or_: "bitwise_or", operator.xor: "bitwise_xor",
}  # fmt: skip
_BITWISE = (operator.and_, operator.or_, operator.xor)
_DIVIDING = {operator.floordiv: "floor_divide", operator.mod: "remainder", operator.rshift: "right_shift"}
_COMPARING = {
    operator.eq: "equal", operator.ne: "not_equal", operator.lt: "less", operator.le: "less_equal",
    operator.gt: "greater", operator.ge: "greater_equal",
}  # fmt: skip


def is_int(value: Any) -> bool:
    return isinstance(value, WideInt) or type_of(value) in (int, bool)


def natural(var: Var) -> WideInt:
    """The int that a uint64 holds."""
    return WideInt(var, 0, MODULUS - 1)


def lifted(value: Any) -> WideInt:
    """Any int, by its low bits and its bounds."""
    context = current()
    if isinstance(value, WideInt):
        return value
    if not isinstance(value, Scalar):
        return WideInt(context.builder.constant(int(value) % MODULUS, UNSIGNED), int(value), int(value))
    low, high = bounds(value.read())
    least = max(sizes.interval(low)[0], 0 if context.facts.proves(low) else -HALF)
    most = min(sizes.interval(high)[1], HALF - 1)
    return WideInt(context.builder.cast(value.read(), UNSIGNED), int(least), int(most))


def merged(choice: Choice) -> WideInt:
    """A choice between an ordinary int and a natural one, as one int."""
    first, *others = ((position, lifted(choice.pick(position)).low) for position in choice.possible)
    low = first[1]
    for position, var in others:
        low = apply("where", apply("equal", choice.tag, position), var, low)
    return WideInt(low, -HALF, MODULUS - 1, (int, (choice,)))


def is_natural(value: Any) -> bool:
    """Whether a value is an int that is known to lie in [0, 2**64). It adds nothing to the graph."""
    if isinstance(value, Scalar) and value.type is int:
        return current().facts.proves(bounds(value.read())[0] if value.symbolic is None else value.symbolic)
    return value.is_natural if isinstance(value, WideInt) else type(value) is int and 0 <= value < MODULUS


def narrowed(value: Any) -> Any:
    """A wide int as an ordinary one, and any other value as it is."""
    if not isinstance(value, WideInt):
        return value
    return current().builder.once((narrowed, value), functools.partial(_narrowed, value))


def _narrowed(value: WideInt) -> Any:
    if value.most - value.least >= MODULUS:
        assert value.recipe is not None
        function, operands = value.recipe
        if isinstance(choice := operands[0], Choice):
            return _narrowed_choice(choice, value.low)
        try:
            return call(function, *map(narrowed, operands))
        except NoLowering:
            raise NeedsPython("a Python int needs more than 64 bits") from None
    least, most = max(value.least, -HALF), min(value.most, HALF - 1)
    if least > most:
        raise NeedsPython("a Python int needs more than 64 bits")
    if (least, most) == (value.least, value.most):
        return _ordinary(value.low, None)
    # No two of its values have the same low bits.
    return _ordinary(
        value.low, apply("less_equal", apply("subtract", value.low, least % MODULUS), most - least)
    )


def _narrowed_choice(choice: Choice, low: Var) -> Any:
    fits = apply("less", low, HALF)
    for position in (k for k in choice.possible if not is_natural(choice.pick(k))):
        fits = apply("logical_or", fits, apply("equal", choice.tag, position))
    return _ordinary(low, fits)


def _ordinary(low: Var, fits: Var | None) -> Any:
    if fits is not None:
        require_fits(fits)
    return scalar(current().builder.cast(low, INDEX), int)


def _made(low: Var, least: int, most: int, function: Any = None, *operands: Any) -> Any:
    if max(-least, most) ** 2 >= _UNBOUNDED * MODULUS:
        least, most = -_UNBOUNDED, _UNBOUNDED
    value = WideInt(low, least, most)
    if least >= -HALF and most < (_STAYS_WIDE if least >= 0 else HALF):
        return _narrowed(value)
    if not value.is_natural:
        value.recipe = function, operands
        value.sites = frozenset().union(*(each.sites for each in operands if isinstance(each, WideInt)))
    return value


def operate(function: Any, *operands: Any) -> Any:
    """An operator on ints, or `NotImplemented` if it needs them narrowed."""
    match operands:
        case (value,) if function in (operator.neg, operator.invert):
            return operate(operator.sub, 0 if function is operator.neg else -1, value)
        case left, right if function is operator.mod and is_power_of_two(right) and right <= MODULUS:
            return _wrapped(operator.and_, left, right - 1)
        case left, right if function is operator.truediv and is_power_of_two(right) and right < _UNBOUNDED:
            return call(function, as_float(left), float(right)) if is_natural(left) else NotImplemented
        case left, right if function in WRAPPING:
            return _wrapped(function, left, right)
        case left, right if function in _DIVIDING:
            return _divided(function, left, right)
        case left, right if function in _COMPARING:
            return _compared(function, left, right)
    return NotImplemented


def is_power_of_two(value: Any) -> bool:
    return type(value) is int and value > 0 and value.bit_count() == 1


def as_float(value: Any) -> Any:
    """For a natural int."""
    return scalar(current().builder.cast(lifted(value).low, FLOAT), float)


def _count(value: Any) -> WideInt:
    """A shift's count."""
    if not is_natural(value):
        value = narrowed(value)
        insist(as_var(call(operator.ge, value, 0)), ValueError, "negative shift count")
    count = lifted(value)
    return WideInt(count.low, max(count.least, 0), count.most)


def _wrapped(function: Any, left: Any, right: Any) -> Any:
    if function is operator.lshift and type(right) is int and right >= MODULUS:
        return NotImplemented
    a, b = lifted(left), _count(right) if function is operator.lshift else lifted(right)
    return _made(apply(WRAPPING[function], a.low, b.low), *_range(function, a, b), function, left, right)


def _range(function: Any, a: WideInt, b: WideInt) -> tuple[int, int]:
    signless = [each.most for each in (a, b) if each.least >= 0]
    if function is operator.and_ and signless:
        return 0, min(signless)
    if function in _BITWISE:
        limit = 1 << max(abs(end).bit_length() for end in (a.least, a.most, b.least, b.most))
        return 0 if len(signless) == 2 else -limit, limit - 1
    if function is operator.lshift and b.most >= _UNBOUNDED.bit_length():
        return -_UNBOUNDED, _UNBOUNDED
    corners = [function(x, y) for x in (a.least, a.most) for y in (b.least, b.most)]
    return min(corners), max(corners)


def leans_natural(value: Any) -> bool:
    """Whether a wide int is natural unless an ordinary one that went into its bits is negative."""
    if not isinstance(value, WideInt) or value.recipe is None:
        return is_natural(value)
    function, operands = value.recipe
    return function in _BITWISE and all(isinstance(each, Scalar) or leans_natural(each) for each in operands)


def unsigned(value: Any) -> WideInt:
    """A traced int or a natural constant, under a check that it is natural."""
    value = value if leans_natural(value) else narrowed(value)
    if isinstance(value, WideInt) and value.recipe:
        for operand in value.recipe[1]:
            unsigned(operand)
    elif not is_natural(value):
        message = "a negative int meets one of more than 63 bits"
        insist(as_var(call(operator.ge, value, 0)), OverflowError, message, rerun=True)
    found = lifted(value)
    return WideInt(found.low, max(found.least, 0), min(max(found.most, 0), MODULUS - 1))


def _whole(value: Any) -> Any:
    """An int whose low bits are all of it, given whether it is signed."""
    return unsigned(value) if isinstance(value, WideInt) and leans_natural(value) else narrowed(value)


def _divided(function: Any, left: Any, right: Any) -> Any:
    left, right = _whole(left), _whole(right)
    is_wide = any(isinstance(each, WideInt) or (type(each) is int and each >= HALF) for each in (left, right))
    if not is_wide or any(type(each) is int and not is_natural(each) for each in (left, right)):
        return NotImplemented
    if function is operator.rshift:
        a, b = unsigned(left), _count(right)
        return _made(apply("right_shift", a.low, b.low), 0, a.most >> min(b.least, 64))
    a, b = unsigned(left), unsigned(right)
    insist(apply("not_equal", b.low, 0), ZeroDivisionError, "integer division or modulo by zero")
    var = apply(_DIVIDING[function], a.low, b.low)
    if function is operator.floordiv:
        return _made(var, 0, a.most // max(b.least, 1))
    if b.most >= HALF or type(right) is int:
        return _made(var, 0, min(a.most, max(b.most - 1, 0)))
    # As a remainder of ordinary ints, it is known to lie below a length.
    return scalar(_below(current().builder.cast(var, INDEX), as_var(narrowed(right), INDEX)), int)


def _below(var: Var, limit: Var) -> Var:
    return apply("minimum", apply("maximum", var, 0), apply("subtract", limit, 1))


def _compared(function: Any, left: Any, right: Any) -> Any:
    a, b = lifted(_whole(left)), lifted(_whole(right))
    if a.most < b.least or b.most < a.least:
        return function(a.least, b.least)
    holds = apply(_COMPARING[function], a.low, b.low)
    if a.least < 0 and b.least < 0:
        return NotImplemented
    for side, outcome in ((a, function(-1, 0)), (b, function(0, -1))):
        if side.least < 0:
            holds = apply("where", apply("greater_equal", side.low, HALF), outcome, holds)
    return scalar(holds, bool)
