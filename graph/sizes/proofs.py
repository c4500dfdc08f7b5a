"""Proves that a size is nonnegative, by replacing one factor after another with its worst value.

The search branches at each minimum, maximum and quotient, so it is limited in depth and in work. Work is
counted as if nothing were cached, which keeps an answer independent of what was asked before.
"""

import functools
import math
from collections.abc import Iterator

from varjit.graph.sizes.expressions import (
    Compound,
    Expression,
    Factor,
    Minimum,
    Quotient,
    Size,
    Symbol,
    TooLong,
    divide_terms,
)

_DEPTH = 12
_WORK = 200
"""The terms that one step of a proof may look at, with the steps under it, before it tries no more.

The proofs that indexing needs take under a sixth of this.
"""


def is_nonnegative(size: Size) -> bool:
    if not isinstance(size, Expression):
        return size >= 0
    try:
        return _prove(size, _DEPTH)[0]
    except TooLong:
        return False


def is_at_most(left: Size, right: Size) -> bool:
    return is_nonnegative(right - left)


def is_less(left: Size, right: Size) -> bool:
    return is_nonnegative(right - left - 1)


def worst_cases(factor: Factor, slope: Size, rest: Size, rising: bool) -> Iterator[Iterator[Size]]:
    """Each way to show `slope * factor + rest >= 0`, as sizes without the factor that must all be so.

    The slope is nonnegative if `rising`, and otherwise nonpositive.
    """

    def at(*bounds: Size) -> Iterator[Size]:
        return (slope * bound + rest for bound in bounds)

    if isinstance(factor, Symbol):
        if (bound := factor.lower if rising else factor.upper) is not None:
            yield at(bound)
        return
    assert isinstance(factor, Compound)
    if isinstance(factor, Quotient):
        # Scaled by the divisor d: x - d + 1 <= d * (x // d) <= x, and d * size > -d suffices.
        scaled = factor.left - factor.right + 1 if rising else factor.left
        yield iter([slope * scaled + (rest + 1) * factor.right - 1])
        if abs(extreme := factor.interval[0 if rising else 1]) != math.inf:
            yield at(int(extreme))
    elif rising == isinstance(factor, Minimum):
        yield at(factor.left, factor.right)
    else:
        yield from (at(factor.left), at(factor.right))


@functools.lru_cache(maxsize=1 << 16)
def _prove(size: Size, depth: int) -> tuple[bool, int]:
    """Whether `size >= 0` was proved, and the work that it took."""
    if not isinstance(size, Expression):
        return size >= 0, 0
    (low, high), work = size.interval, len(size.terms)
    if low >= 0 or high < 0 or depth == 0:
        return low >= 0, work

    def holds(goal: Size) -> bool:
        nonlocal work
        proved, more = _prove(goal, depth - 1) if work < _WORK else (False, 0)
        work += more
        return proved

    factor = max((f for monomial, _ in size.terms for f in monomial), key=lambda f: f.rank)
    slope, rest = divide_terms(size, (factor,), 1)
    rising = holds(slope)
    if not rising and not holds(-slope):
        return False, work
    proved = any(all(map(holds, goals)) for goals in worst_cases(factor, slope, rest, rising))
    return proved, work
