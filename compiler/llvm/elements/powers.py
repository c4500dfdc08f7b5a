"""Powers and roots of floats."""

from __future__ import annotations

import decimal
from collections.abc import Callable
from fractions import Fraction
from typing import TypeVar

import numpy as np

from varjit.compiler.llvm.elements import coefficients
from varjit.compiler.llvm.elements.control import either, shared
from varjit.compiler.llvm.elements.exponentials import exp2, exp_limit, exp_of_wide
from varjit.compiler.llvm.elements.logarithms import decompose, wide_log, with_limits
from varjit.compiler.llvm.elements.precision import (
    Wide,
    cancel,
    exact_product,
    exponent_bias,
    nearest_integer,
    ordered_sum,
    power_of_two,
    split,
)
from varjit.compiler.llvm.elements.value import (
    Value,
    at_least,
    copysign,
    flip_sign,
    isfinite,
    isinf,
    multiply_add,
    polynomial,
    rint,
    select,
    signbit,
    sqrt,
)

Number = TypeVar("Number")

# Up to this constant exponent, a chain of wide products is cheaper than a logarithm and an exponential.
_LONGEST_CHAIN = 32


def by_squaring(base: Number, exponent: int, multiply: Callable[[Number, Number], Number]) -> Number:
    """`base ** exponent` for a positive exponent, multiplying in NumPy's order: from the lowest bit up."""
    product = None
    while True:
        if exponent & 1:
            product = base if product is None else multiply(product, base)
        exponent >>= 1
        if not exponent:
            assert product is not None
            return product
        base = multiply(base, base)


def power(x: Value, y: Value) -> Value:
    if y.known is not None and abs(y.known) <= _LONGEST_CHAIN and float(2 * y.known).is_integer():
        return _constant_power(x, float(y.known))
    if x.known == 2:
        return exp2(y)
    if x.known is not None and 0 < x.known < np.inf and x.known != 1:
        return _power_of_constant(float(x.known), y)
    if y.known is not None:
        return general_power(x, y)
    # An exponent that arrives at run time is often two or a half, which NumPy also singles out.
    square, is_square, is_root = x * x, y == 2, y == 0.5
    other = either(
        ~(is_square | is_root), lambda: select(is_square, square, general_power(x, y)), lambda: square
    )
    return either(is_root, lambda: select(is_root, sqrt(_as_half_power_base(x)), other), lambda: other)


def _as_half_power_base(x: Value) -> Value:
    """Unlike sqrt, a power ignores the signs of -0 and -inf."""
    return select(x == -np.inf, np.inf, x + 0.0)


def _power_of_constant(base: float, y: Value) -> Value:
    logarithm = Fraction(decimal.Decimal(base).ln(decimal.Context(prec=40)))
    product = Wide(*map(y.like, split(logarithm, y.dtype))) * y
    return exp_of_wide(Wide(product.high, select(abs(product.high) < exp_limit(y), product.low, 0)))


def _constant_power(x: Value, exponent: float) -> Value:
    """A whole or half power. The first five cases are NumPy's own short cuts."""
    if exponent == 0:
        return x.like(1)
    if exponent == 0.5:
        return sqrt(x)
    if exponent.is_integer():
        count = int(abs(exponent))
        # The roundings of these chains add up to less than 2 ULP.
        if -2 <= exponent <= 4 or x.emitter.fastmath:
            return by_squaring(x if exponent > 0 else 1 / x, count, Value.__mul__)
        base = Wide(x, x.like(-0.0)) if exponent > 0 else _inverse(x)
    else:
        count = int(abs(2 * exponent))
        x = _as_half_power_base(x)
        if exponent == 1.5:
            return x * sqrt(x)
        if exponent == -0.5 or x.emitter.fastmath:
            return by_squaring(sqrt(x) if exponent > 0 else 1 / sqrt(x), count, Value.__mul__)
        base = Wide(x, x.like(-0.0)).sqrt() if exponent > 0 else _inverse_root(x)
    if not x.emitter.target.has_fma:  # Wide products would be slow, and lose digits near underflow.
        return general_power(x, x.like(exponent))
    result = by_squaring(base, count, Wide.__mul__)
    return select(abs(result.low) < abs(result.high), result.rounded(), result.high)


def _inverse(x: Value) -> Wide:
    estimate = 1 / x
    return Wide(estimate, cancel(-estimate, x, 1) * estimate)


def _inverse_root(x: Value) -> Wide:
    estimate = 1 / sqrt(x)
    root = exact_product(x, -estimate)
    return Wide(estimate, multiply_add(root.low, estimate, cancel(root.high, estimate, 1)) * (0.5 * estimate))


@shared
def general_power(x: Value, y: Value) -> Value:
    magnitude = abs(x)
    logarithm = wide_log(magnitude)
    logarithm = ordered_sum(logarithm.high, logarithm.low)
    product = Wide(with_limits(magnitude, logarithm.high), logarithm.low) * y
    trivial = (y == 0) | (magnitude == 1)  # These give one even against an infinity or a NaN.
    low = select((abs(product.high) < exp_limit(x)) & ~trivial, product.low, 0)
    result = exp_of_wide(Wide(select(trivial, 0, product.high), low))
    return either(signbit(x), lambda: _with_sign_of_base(result, x, y), lambda: result)


def _with_sign_of_base(result: Value, x: Value, y: Value) -> Value:
    whole, half = rint(y) == y, 0.5 * y
    result = flip_sign(result, select(whole & (rint(half) != half), x, 0))
    return select((x < 0) & (x > -np.inf) & ~whole, np.nan, result)


@shared
def cbrt(x: Value) -> Value:
    """A polynomial gives half the digits, and one Newton step on an exact residual gives the rest."""
    k, f = decompose(abs(x))
    third, bits = nearest_integer(k, 1 / 3, exponent_bias(x))
    spare = multiply_add(third, -3, k)

    def two_to_the_spare(scale: float) -> Value:
        return select(spare == 0, 1, select(spare > 0, x.like(2**scale), 2**-scale))

    estimate = polynomial(f, coefficients.CBRT[x.width]) * two_to_the_spare(1 / 3)
    square = exact_product(estimate, estimate)
    excess = multiply_add(square.low, estimate, cancel(square.high, estimate, (-1 - f) * two_to_the_spare(1)))
    root = (estimate - excess / (3 * square.high)) * power_of_two(bits)
    return select(isfinite(x) & (x != 0), copysign(root, x), x)


@shared
def hypot(x: Value, y: Value) -> Value:
    larger = at_least(abs(x), abs(y))
    threshold, step = x.by_precision(2.0**40, 2.0**400), x.by_precision(2.0**90, 2.0**600)
    huge, tiny = larger > threshold, larger < 1 / threshold
    scale = select(huge, 1 / step, select(tiny, step, x.like(1)))
    a, b = x * scale, y * scale
    result = sqrt(multiply_add(a, a, b * b)) * select(huge, step, select(tiny, 1 / step, x.like(1)))
    return select(isinf(x) | isinf(y), np.inf, result)
