"""Tools for more digits than a float holds: exact sums and products, split constants, and exponent fields.

A `Wide` number is the unevaluated sum of two floats, `high + low`, where `high` is what plain arithmetic
would have given and `low` is its error to first order. Where `high` is not finite, `low` is junk.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from varjit.compiler.llvm.elements.value import Operand, Value, call, multiply_add, sqrt

PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068001")
LN10 = Fraction("2.30258509299404568401799145468436420760110148862877297603332790")


@functools.cache
def split(constant: Fraction, dtype: np.dtype, spare_bits: int = 0) -> tuple[float, float]:
    """Two floats that sum to `constant`, the second positive. The first leaves `spare_bits` unused."""
    unit = Fraction(2) ** (math.frexp(constant)[1] - np.finfo(dtype).nmant - 1 + spare_bits)
    high = constant // unit * unit
    return float(high), float(constant - high)


@dataclass(frozen=True)
class Wide:
    high: Value
    low: Value

    def rounded(self) -> Value:
        return self.high + self.low

    def __mul__(self, other: Wide | Value) -> Wide:
        if isinstance(other, Value):
            product = exact_product(self.high, other)
            return Wide(product.high, multiply_add(self.low, other, product.low))
        product = self * other.high
        return Wide(product.high, multiply_add(self.high, other.low, product.low))

    def __truediv__(self, divisor: Wide) -> Wide:
        inverse = 1 / divisor.high
        quotient = self.high * inverse
        negated = -quotient
        residual = cancel(negated, divisor.high, self.high) + multiply_add(negated, divisor.low, self.low)
        return Wide(quotient, residual * inverse)

    def sqrt(self) -> Wide:
        root = sqrt(self.high)
        return Wide(root, (cancel(-root, root, self.high) + self.low) / (root + root))


def ordered_sum(larger: Value, smaller: Operand) -> Wide:
    """The exact sum, if `larger` is zero or a multiple of the last place of `smaller`."""
    total = larger + smaller
    return Wide(total, (larger - total) + smaller)


def exact_sum(a: Value, b: Operand) -> Wide:
    total = a + b
    from_b = total - a
    return Wide(total, (a - (total - from_b)) + (b - from_b))


def _halves(x: Value) -> tuple[Value, Value]:
    dropped = x.format.nmant // 2 + 1
    high = ((x.bits + (1 << dropped - 1)) & -(1 << dropped)).view("f")
    return high, x - high


def exact_product(a: Value, b: Operand) -> Wide:
    product = a * b
    if a.emitter.target.has_fma:
        return Wide(product, call("llvm.fma", a, b, -product))
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(a.like(b))
    return Wide(product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low)


def cancel(a: Value, b: Operand, c: Operand) -> Value:
    """`a * b + c` with an exact product on every target, for when the two terms nearly cancel."""
    if a.emitter.target.has_fma:
        return call("llvm.fma", a, b, c)
    product = exact_product(a, b)
    return (product.high + c) + product.low


def nearest_integer(x: Value, scale: float = 1, offset: int = 0) -> tuple[Value, Value]:
    """The integer `n` nearest `x * scale`, as a float, and an unsigned value whose low bits are `n + offset`.

    Adding a number whose last place is one does the rounding and the conversion at once.
    """
    shifter = 1.5 * 2.0**x.format.nmant + offset
    shifted = x + shifter if scale == 1 else multiply_add(x, scale, shifter)
    return shifted - shifter, shifted.bits


def exponent_bias(x: Value) -> int:
    return x.format.maxexp - 1


def power_of_two(biased: Value) -> Value:
    """The float whose exponent field is the low bits of `biased`."""
    return (biased << np.finfo(f"f{biased.dtype.itemsize}").nmant).view("f")
