"""log and the functions built on it.

Each writes `x = 2**k (1 + f)` with `1 + f` between the square roots of a half and two. With
`s = f / (2 + f)`, `log(1 + f) = 2 atanh s` is a short series in `s**2`. Zero, infinite, negative and NaN
arguments are folded into `k`, off the critical path.
"""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from varjit.compiler.llvm.elements import avx512, coefficients
from varjit.compiler.llvm.elements.control import shared
from varjit.compiler.llvm.elements.exponentials import exp, exp2
from varjit.compiler.llvm.elements.precision import (
    LN2,
    LN10,
    Wide,
    cancel,
    exact_product,
    exact_sum,
    exponent_bias,
    ordered_sum,
    split,
)
from varjit.compiler.llvm.elements.value import Value, at_least, copysign, multiply_add, polynomial, select


def decompose(x: Value) -> tuple[Value, Value]:
    """`k` and `f`, both exact, for a positive finite `x`."""
    if avx512.applies(x):
        k, mantissa = avx512.exponent(x), avx512.mantissa(x)
        large = mantissa >= math.sqrt(2)
        return select(large, k + 1, k), select(large, 0.5 * mantissa, mantissa) - 1
    digits, bias = x.format.nmant, exponent_bias(x)
    subnormal = x < float(x.format.smallest_normal)
    lowest = int(x.dtype.type(math.sqrt(0.5)).view(f"u{x.dtype.itemsize}"))
    moved = select(subnormal, x * 2.0**digits, x).bits + ((bias << digits) - lowest)
    # The exponent field becomes a float by standing in the last places of 2**digits.
    field = ((moved >> digits) | (bias + digits) << digits).view("f")
    k = field - select(subnormal, x.like(2.0**digits + bias + digits), 2.0**digits + bias)
    return k, ((moved & (1 << digits) - 1) + lowest).view("f") - 1


def with_limits(x: Value, usual: Value) -> Value:
    """`usual` where `x` is positive and finite, and the logarithm of `x` elsewhere."""
    return select(x > 0, select(x == np.inf, x, usual), select(x == 0, x.like(-np.inf), np.nan))


def _reduce(x: Value) -> tuple[Value, Value, Value, Value]:
    """`k`, `f`, `s` and `t` such that `log x = k ln 2 + f + s t`."""
    k, f = decompose(x)
    s = f / (f + 2)
    square = s * s
    k = k if avx512.applies(x) else with_limits(x, k)
    return k, f, s, multiply_add(square, polynomial(square, coefficients.LOG[x.width]), -f)


def _log(x: Value, addend: Value | None = None, doubled: Value | None = None) -> Value:
    """`log x` plus a small `addend`, and plus ln 2 in the `doubled` lanes."""
    k, f, s, t = _reduce(x)
    if doubled is not None:
        k = select(doubled, k + 1, k)
    high, low = split(LN2, x.dtype, x.format.nexp)
    small = k * low if addend is None else multiply_add(k, low, addend)
    return multiply_add(k, high, f + multiply_add(s, t, small))


def _correction(x: Wide) -> Value:
    """`log x - log x.high`, and zero where that is junk."""
    ratio = x.low / x.high
    return select(abs(ratio) < 1, ratio, 0)


def log_of_wide(x: Wide) -> Value:
    return _log(x.high, _correction(x))


def _log_in_base(x: Value, log_of_base: Fraction) -> Value:
    k, f, s, t = _reduce(x)
    high, low = split(1 / log_of_base, x.dtype)
    head = exact_product(f, high)
    tail = multiply_add(s * t, float(1 / log_of_base), multiply_add(f, low, head.low))
    if log_of_base == LN2:
        return k + (head.high + tail)
    high, low = split(LN2 / log_of_base, x.dtype, x.format.nexp)
    return multiply_add(k, high, head.high + multiply_add(k, low, tail))


def wide_log(x: Value) -> Wide:
    """`log x` with a dozen extra bits, for a positive finite `x`: `2s + s**3 (2/3 + s**2 p(s**2))`."""
    k, f = decompose(x)
    divisor = ordered_sum(x.like(2), f)
    inverse = 1 / divisor.high
    s = f * inverse
    s_error = multiply_add(-s, divisor.low, cancel(-s, divisor.high, f)) * inverse
    square = exact_product(s, s)
    z = square.high
    high, low = split(Fraction(2, 3), x.dtype)
    factor = ordered_sum(x.like(high), multiply_add(z, polynomial(z, coefficients.LOG_WIDE[x.width]), low))
    cubic = square * s * factor
    high, low = split(LN2, x.dtype, x.format.nexp)
    linear = ordered_sum(k * high, s + s)
    total = ordered_sum(linear.high, cubic.high)
    small = multiply_add(s_error, polynomial(z, (2, 2, 2)), multiply_add(k, low, cubic.low))
    return Wide(total.high, total.low + (linear.low + small))


@shared
def log(x: Value) -> Value:
    return _log(x)


@shared
def log2(x: Value) -> Value:
    return _log_in_base(x, LN2)


@shared
def log10(x: Value) -> Value:
    return _log_in_base(x, LN10)


@shared
def log1p(x: Value) -> Value:
    return copysign(log_of_wide(ordered_sum(x.like(1), x)), x)


def _inverse_hyperbolic(x: Value, offset: int) -> Value:
    """`log(x + sqrt(x**2 + offset))`, which is `log 2x` long before the square overflows."""
    square = exact_product(x, x)
    radicand = exact_sum(square.high, offset)
    root = ordered_sum(radicand.high, radicand.low + square.low).sqrt()
    total = ordered_sum(root.high, x) if offset > 0 else ordered_sum(x, root.high)
    huge = x > 2.0**30
    correction = _correction(Wide(total.high, total.low + root.low))
    return _log(select(huge, x, total.high), select(huge, 0, correction), doubled=huge)


def _identity_near_zero(x: Value, magnitude: Value) -> Value:
    """Finishes an odd function whose series starts with `x`."""
    return select(abs(x) < math.sqrt(x.format.eps) / 2, x, copysign(magnitude, x))


@shared
def arcsinh(x: Value) -> Value:
    return _identity_near_zero(x, _inverse_hyperbolic(abs(x), 1))


@shared
def arccosh(x: Value) -> Value:
    return _inverse_hyperbolic(at_least(x, 0), -1)


@shared
def arctanh(x: Value) -> Value:
    one, magnitude = x.like(1), abs(x)
    ratio = ordered_sum(one, magnitude) / ordered_sum(one, -magnitude)
    return _identity_near_zero(x, 0.5 * log_of_wide(ratio))


@shared
def logaddexp(x: Value, y: Value) -> Value:
    return select(x == y, x + float(LN2), at_least(x, y) + log1p(exp(-abs(x - y))))


@shared
def logaddexp2(x: Value, y: Value) -> Value:
    return select(x == y, x + 1, at_least(x, y) + float(1 / LN2) * log1p(exp2(-abs(x - y))))
