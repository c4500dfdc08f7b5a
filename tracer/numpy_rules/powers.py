"""`base ** exponent` on vars of one dtype, with the shortcuts that a known exponent allows."""

import math
from collections.abc import Callable

from varjit.graph.core import Var
from varjit.tracer.context import current
from varjit.tracer.numpy_rules.conversion import apply
from varjit.tracer.numpy_rules.ranges import bounds

_LONGEST_CHAIN = 64


def by_squaring(base: Var, exponent: int, multiply: Callable[[Var, Var], Var]) -> Var:
    """A positive whole power."""
    if exponent == 1:
        return base
    half = by_squaring(base, exponent // 2, multiply)
    return multiply(multiply(half, half), base) if exponent % 2 else multiply(half, half)


def power(base: Var, exponent: Var, like_c: bool = False) -> Var:
    """NumPy's arrays take `** 0.5` as a square root. With `like_c`, -0 and -inf give what `pow` gives."""
    context, kind = current(), base.dtype.kind
    known = None if exponent.value is None or exponent.shape else exponent.value.item()
    if kind == "i" and not context.facts.ensure(bounds(exponent)[0]):
        allowed = apply("greater_equal", exponent, 0)
        if base.shape and not exponent.shape:
            allowed = apply("logical_or", allowed, apply("equal", context.index(base.size), 0))
        message = "Integers to negative integer powers are not allowed."
        context.check(allowed, ValueError, message, deferrable=True)
    if known == 0:
        return context.builder.full(base.shape, 1, base.dtype)
    if known in (1, 2) or (kind in "iu" and known is not None and 0 < known <= _LONGEST_CHAIN):
        return by_squaring(base, int(known.real), _multiply)
    if kind == "f" and known == -1:
        return apply("divide", 1, base)
    if kind == "f" and known == 0.5 and not like_c:
        return apply("sqrt", base)
    # Two roundings stay within the 2 ULP that `power` is allowed; three would not.
    if kind == "f" and known == 3 and base.dtype.itemsize > 2:
        return by_squaring(base, 3, _multiply)
    if kind == "f" and known in (0.5, 1.5) and base.dtype.itemsize > 2:
        root = apply("sqrt", base)
        root = apply("absolute", root) if known == 0.5 else _multiply(base, root)
        return apply("where", apply("equal", base, -math.inf), math.inf, root)
    return apply("power", base, exponent)


def _multiply(left: Var, right: Var) -> Var:
    return apply("multiply", left, right)
