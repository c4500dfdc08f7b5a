"""exp and the functions built on it.

Each writes `x = n ln 2 + r` with `|r| <= ln 2 / 2`, fits a polynomial in `r` and builds `2**n` from bits.
Arguments are clamped to just past where the result saturates, so overflow and underflow come out of the
ordinary arithmetic, and a NaN passes through every step.
"""

from __future__ import annotations

from varjit.compiler.llvm.elements import avx512, coefficients
from varjit.compiler.llvm.elements.control import shared
from varjit.compiler.llvm.elements.precision import (
    LN2,
    Wide,
    cancel,
    exact_product,
    exact_sum,
    exponent_bias,
    nearest_integer,
    ordered_sum,
    power_of_two,
    split,
)
from varjit.compiler.llvm.elements.value import (
    Value,
    at_least,
    at_most,
    copysign,
    multiply_add,
    polynomial,
    select,
)


def exp_limit(x: Value) -> float:
    """A magnitude past which exp is zero or infinite."""
    return x.by_precision(110, 750)


def _reduce(x: Value, offset: int) -> tuple[Value, Value, Value]:
    """`n`, the bits of `n + offset`, and `x - n * high`, which is exact, for the high part of ln 2."""
    n, bits = nearest_integer(x, float(1 / LN2), offset)
    return n, bits, multiply_add(n, -_ln2(x)[0], x)


def _ln2(x: Value) -> tuple[float, float]:
    return split(LN2, x.dtype, x.format.nexp)


def _curve(r: Value, addend: Value) -> Value:
    """`exp(r) - 1 - r + addend`."""
    return multiply_add(r * r, polynomial(r, coefficients.EXP[r.width]), addend)


def _two_factors(bits: Value) -> tuple[Value, Value]:
    """Normal numbers whose product is `2**n` even if that is out of range, from `n` plus twice the bias."""
    half = bits >> 1
    return power_of_two(half), power_of_two(bits - half)


def _scale(excess: Value, n: Value, bits: Value) -> Value:
    """`(1 + excess) * 2**n`."""
    if avx512.applies(n):
        return avx512.scale(excess + 1, n)
    first, second = _two_factors(bits)
    return multiply_add(excess, first, first) * second


def _clamp(x: Value, limit: float) -> Value:
    return at_least(at_most(x, limit), -limit)


def _reduce_wide(x: Wide) -> tuple[Value, Value, Value]:
    """`exp(x) / 2**n - 1`, `n`, and the bits that `_two_factors` takes."""
    n, bits, high = _reduce(x.high, 2 * exponent_bias(x.high))
    low = multiply_add(n, -_ln2(n)[1], x.low)
    return high + _curve(high + low, low), n, bits


def exp_of_wide(x: Wide) -> Value:
    return _scale(*_reduce_wide(Wide(_clamp(x.high, exp_limit(x.high)), x.low)))


@shared
def exp(x: Value) -> Value:
    n, bits, high = _reduce(_clamp(x, exp_limit(x)), 2 * exponent_bias(x))
    r = multiply_add(n, -_ln2(x)[1], high)
    return _scale(_curve(r, r), n, bits)


@shared
def exp2(x: Value) -> Value:
    x = _clamp(x, x.by_precision(160, 1080))
    n, bits = nearest_integer(x, offset=2 * exponent_bias(x))
    r = x - n
    return _scale(r * multiply_add(r, polynomial(r, coefficients.EXP2[x.width]), float(LN2)), n, bits)


@shared
def expm1(x: Value) -> Value:
    # Works on half the result, since 2**n overflows a little before the result does.
    n, bits, high = _reduce(at_least(at_most(x, x.by_precision(89, 710)), -40), exponent_bias(x) - 1)
    low = n * -_ln2(x)[1]
    scale = power_of_two(bits)
    half = multiply_add(scale, _curve(high + low, low), multiply_add(scale, high, scale - 0.5))
    return select(abs(x) < float(x.format.eps) / 4, x, half + half)


def _hyperbolic(x: Value, odd: bool) -> Value:
    """sinh or cosh of `|x|`, by the addition formulas for `n ln 2 + r`; a quarter of it until the end."""
    bias = exponent_bias(x)
    n, bits, high = _reduce(at_most(abs(x), x.by_precision(90, 711)), bias - 3)
    low = n * -_ln2(x)[1]
    r = high + low
    square = r * r
    series = coefficients.EXP[x.width]
    cosh_excess = square * polynomial(square, series[::2])
    sinh_excess = multiply_add(r * square, polynomial(square, series[1::2]), low)
    rising = power_of_two(bits)
    falling = power_of_two(nearest_integer(-at_most(n, 64), offset=bias - 3)[1])
    main, cross = (rising - falling, rising + falling) if odd else (rising + falling, rising - falling)
    small = multiply_add(main, cosh_excess, cross * sinh_excess)
    if odd:
        return 4 * (cancel(cross, high, main) + small)
    return 4 * (rising + multiply_add(cross, high, small + falling))


@shared
def sinh(x: Value) -> Value:
    return select(abs(x) < float(x.format.eps), x, copysign(_hyperbolic(x, odd=True), x))


@shared
def cosh(x: Value) -> Value:
    return _hyperbolic(x, odd=False)


@shared
def tanh(x: Value) -> Value:
    """With `c = r coth r`, a short even series, `tanh r = r / c` and `exp(2r) = (c + r) / (c - r)`."""
    magnitude = at_most(abs(x), 20)
    large = magnitude > coefficients.TANH_SPLIT
    n, bits = nearest_integer(select(large, magnitude, 0), float(2 / LN2), exponent_bias(x))
    high, low = split(LN2 / 2, x.dtype, 6)
    r = multiply_add(n, -low, multiply_add(n, -high, magnitude))
    square = r * r
    c = multiply_add(square, polynomial(square, coefficients.COTH[x.width]), 1)
    falling = c - r
    denominator = select(large, multiply_add(c + r, power_of_two(bits), falling), c)
    quotient = select(large, falling, r) / denominator
    return copysign(select(large, multiply_add(quotient, -2, 1), quotient), x)


def _erf_excess(x: Value) -> Value:
    """`erf(x) / x - 1` for `|x| <= 1`."""
    square = x * x
    first, *rest = coefficients.ERF[x.width]
    return multiply_add(square, polynomial(square, rest), first)


@shared
def erf(x: Value) -> Value:
    magnitude = abs(x)
    beyond = at_most(magnitude, coefficients.ERF_LIMIT[x.width]) - 1
    first, *rest = coefficients.LOG_ERFC[x.width]
    n, bits, high = _reduce(multiply_add(beyond, polynomial(beyond, rest), first), exponent_bias(x))
    r = multiply_add(n, -_ln2(x)[1], high)
    scale = power_of_two(bits)
    far = multiply_add(_curve(r, r), -scale, 1 - scale)
    return copysign(select(magnitude < 1, multiply_add(magnitude, _erf_excess(magnitude), magnitude), far), x)


@shared
def erfc(x: Value) -> Value:
    """Away from zero, `exp(-x**2) (1 + p(t)) / (1 + 2x)`, where `t` maps the half line into (-1, 1)."""
    magnitude = at_most(abs(x), coefficients.ERFC_LIMIT[x.width])
    centre = coefficients.ERFC_CENTRE
    t = (exact_sum(magnitude, -centre) / exact_sum(magnitude, centre)).rounded()
    first, *rest = coefficients.SCALED_ERFC[x.width]
    numerator = ordered_sum(x.like(1), multiply_add(t, polynomial(t, rest), first))
    ratio = numerator / ordered_sum(magnitude + magnitude, 1)
    excess, _, bits = _reduce_wide(exact_product(-magnitude, magnitude))
    scale, rescale = _two_factors(bits)
    far = (ratio.high + multiply_add(ratio.high, excess, multiply_add(ratio.low, excess, ratio.low))) * scale
    far = far * rescale
    near = ordered_sum(x.like(1), -x)
    return select(
        magnitude < 0.5, near.high + multiply_add(-x, _erf_excess(x), near.low), select(x < 0, 2 - far, far)
    )
