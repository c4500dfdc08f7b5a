"""Quotients, minima and maxima, each made as plain as proofs allow: `(m * n + i) // n` is `m` if `i < n`."""

import functools
import math
from collections.abc import Mapping

from varjit.graph.sizes.expressions import (
    Compound,
    Expression,
    Factor,
    Maximum,
    Minimum,
    Quotient,
    Size,
    Symbol,
    divide_terms,
    map_factors,
    sort_key,
    terms_of,
)
from varjit.graph.sizes.proofs import is_at_most, is_less, is_nonnegative


@functools.lru_cache(maxsize=1 << 14)
def floor_divide(size: Size, divisor: Size) -> Size:
    if divisor == 1:
        return size
    if divisor == 0 or size == 0:  # A zero divisor belongs to an empty array and is never evaluated.
        return 0
    if not isinstance(size, Expression) and not isinstance(divisor, Expression):
        return size // divisor
    (monomial, scale), *_ = terms_of(divisor)
    whole = divide_terms(size, monomial, scale)[0]
    for guess in (whole, whole - 1, 0):
        if is_nonnegative(size - guess * divisor) and is_less(size - guess * divisor, divisor):
            return guess
    if len(terms_of(divisor)) > 1:
        return Quotient(size, divisor)
    rest = size - whole * divisor
    if isinstance(rest, Quotient):
        return whole + rest.left // (rest.right * divisor)
    if not isinstance(divisor, Expression):
        if not isinstance(rest, Expression):
            return whole + rest // divisor
        # (4 * i + j) // 12 is i // 3 when j < 4.
        for common in sorted({math.gcd(c, divisor) for _, c in rest.terms} - {1}, reverse=True):
            coarse, fine = divide_terms(rest, (), common)
            if is_nonnegative(fine) and is_less(fine, common):
                return whole + coarse // (divisor // common)
    return whole + Quotient(rest, divisor)


def minimum(left: Size, right: Size) -> Size:
    if is_at_most(left, right):
        return left
    return right if is_at_most(right, left) else Minimum(*sorted((left, right), key=sort_key))


def maximum(left: Size, right: Size) -> Size:
    if is_at_most(right, left):
        return left
    return right if is_at_most(left, right) else Maximum(*sorted((left, right), key=sort_key))


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    """Replace symbols, all at once, and simplify with the bounds of what replaces them."""
    if not isinstance(size, Expression) or size.symbols.isdisjoint(values):
        return size
    return map_factors(size, lambda factor: _substitute_factor(factor, values))


def _substitute_factor(factor: Factor, values: Mapping[Symbol, Size]) -> Size:
    if isinstance(factor, Symbol):
        return values.get(factor, factor)
    assert isinstance(factor, Compound)
    if factor.symbols.isdisjoint(values):
        return factor
    return factor.make(substitute(factor.left, values), substitute(factor.right, values))
