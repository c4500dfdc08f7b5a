"""Elementwise functions that are not ufuncs, comparisons of whole arrays, polynomials and bit packing."""

import functools
from typing import Any

import numpy as np

from varjit.tracer.context import current
from varjit.tracer.errors import NoLowering
from varjit.tracer.numpy_rules import call, layout, rule
from varjit.tracer.numpy_rules.composing import (
    at_least,
    cast,
    choice,
    filled,
    one_of,
    positions,
    refuse,
    require,
    reshaped,
    with_axis,
)
from varjit.tracer.numpy_rules.conversion import (
    apply,
    as_array,
    as_operand,
    is_python_number,
    result_type,
    static,
    truth,
)
from varjit.tracer.numpy_rules.views import moveaxis
from varjit.tracer.values import Array, from_size

_UNROLLED_COEFFICIENTS = 64


@rule(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    array = as_array(z)
    turn = np.arctan2(array.imag, array.real) if array.dtype.kind == "c" else np.arctan2(0, array)
    return turn * (180 / np.pi) if static(deg) else turn


@rule(np.sinc)
def sinc(x: Any) -> Any:
    turn = np.pi * as_array(x)
    tiny = np.finfo(turn.dtype).eps if turn.dtype.kind == "f" else 1e-20
    turn = choice(turn != 0, turn, tiny)
    return call(np.sin, turn) / turn


@rule(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return np.trunc(as_array(x), out=out)


def _is_infinity(is_negative: bool, x: Any) -> Any:
    array = as_array(x)
    refuse(TypeError("the sign of a complex infinity is ambiguous"), array.dtype.kind == "c")
    return np.isinf(array) & (np.signbit(array) == is_negative)


rule(np.isposinf)(functools.partial(_is_infinity, False))
rule(np.isneginf)(functools.partial(_is_infinity, True))


@rule(np.isreal)
def isreal(x: Any) -> Any:
    return as_operand(x).imag == 0


@rule(np.iscomplex)
def iscomplex(x: Any) -> Any:
    array = as_array(x)
    return array.imag != 0 if array.dtype.kind == "c" else filled(array.extents, False, bool)[()].copy()


@rule(np.nan_to_num)
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    def finite(part: Array) -> Array:
        limits, mended = np.finfo(part.dtype), part.copy("K")
        np.copyto(mended, nan, where=np.isnan(part))
        np.copyto(mended, limits.max if posinf is None else posinf, where=part == np.inf)
        np.copyto(mended, limits.min if neginf is None else neginf, where=part == -np.inf)
        return mended

    if not one_of(copy, "copy", True, False) and not isinstance(x, Array):
        raise NoLowering("copy=False needs a traced array")
    array = as_array(x).copy("K") if copy else x
    if array.dtype.kind == "f":
        array[...] = finite(array)
    elif array.dtype.kind == "c":
        array[...] = Array.of(apply("complex", finite(array.real).read(), finite(array.imag).read()))
    return array if array.ndim else array[()]


@rule(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None) -> Array:
    array = as_array(a, dtype)
    require(np.isfinite(array), ValueError, "array must not contain infs or NaNs")
    return array


@rule(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    a, b, rtol, atol = map(as_operand, (a, b, rtol, atol))
    b = b * 1.0 if is_python_number(b) else cast(b, result_type(b, 1.0))
    near = call(np.less_equal, abs(a - b), atol + rtol * abs(b)) & call(np.isfinite, b)
    near = near | (a == b)
    return near | (call(np.isnan, a) & call(np.isnan, b)) if static(equal_nan) else near


@rule(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    return truth(call(np.all, isclose(a, b, rtol, atol, equal_nan)))


@rule(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    left, right = as_array(a1), as_array(a2)
    if left.ndim != right.ndim or any(mine != theirs for mine, theirs in zip(left.shape, right.shape)):
        return False
    same = (left == right) | (np.isnan(left) & np.isnan(right)) if static(equal_nan) else left == right
    return truth(call(np.all, same))


def _coefficients(p: Any) -> Array:
    array = as_array(p)
    if array.ndim != 1:
        raise NoLowering("a polynomial needs one dimension")
    return array


def _horner(value: Any, coefficients: Any, points: Any) -> Any:
    for coefficient in coefficients:
        value = value * points + coefficient
    return value


def _evaluated(value: Any, coefficients: Array, points: Any) -> Any:
    """Unrolled if that is short, so that it fuses. Otherwise it is traced like a user's loop."""
    (count,) = coefficients.extents
    if isinstance(count, int) and count <= _UNROLLED_COEFFICIENTS:
        return _horner(value, coefficients, points)
    return current().call_function(_horner, value, coefficients, points)


@rule(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    points = as_array(x)
    return _evaluated(np.zeros_like(points), _coefficients(p), points)


@rule(np.polynomial.polynomial.polyval)
def polyval_rising(x: Any, c: Any) -> Any:
    points, coefficients = as_operand(x), _coefficients(c)
    coefficients = coefficients + 0.0 if coefficients.dtype.kind in "biu" else coefficients
    return _evaluated(coefficients[-1] + points * 0, coefficients[-2::-1], points)


@rule(np.polyder)
def polyder(p: Any, m: Any = 1) -> Array:
    array, times = _coefficients(p), int(static(m))
    refuse(ValueError("Order of derivative must be positive (see polyint)"), times < 0)
    for _ in range(times):
        array = array[:-1] * call(np.arange, array.size - 1, 0, -1)
    return array


def _termwise(ufunc: np.ufunc, a1: Any, a2: Any) -> Array:
    left, right = (at_least(side, 1) for side in (a1, a2))
    if left.ndim > 1 or right.ndim > 1:
        raise NoLowering("a polynomial needs one dimension")
    length = left.size if left.size > right.size else right.size
    return ufunc(*(np.pad(side, (length - side.size, 0)) for side in (left, right)))


rule(np.polyadd)(functools.partial(_termwise, np.add))
rule(np.polysub)(functools.partial(_termwise, np.subtract))


def _shifts(count: Any, bitorder: Any) -> Array:
    """How far each of a row of bits lies from the low end of its byte."""
    place = (positions(count) % 8).astype(np.uint8)
    return place if one_of(bitorder, "bitorder", "big", "little") == "little" else 7 - place


@rule(np.packbits)
def packbits(a: Any, /, axis: Any = None, bitorder: str = "big") -> Array:
    array, axis = with_axis(a, axis)
    refuse(
        TypeError("Expected an input array of integer or boolean data type"), array.dtype.kind not in "biu"
    )
    bits = moveaxis(array != 0, axis, -1)
    *batch, count = bits.extents
    bits = call(np.pad, bits, {-1: (0, from_size(-count % 8))}).astype(np.uint8)
    octets = reshaped(bits, (*batch, (count + 7) // 8, 8)) << _shifts(8, bitorder)
    return layout.copied(moveaxis(octets.sum(-1, np.uint8), -1, axis), layout.order_like(array, "A"))


@rule(np.unpackbits)
def unpackbits(a: Any, /, axis: Any = None, *, bitorder: str = "big") -> Array:
    array, axis = with_axis(a, axis)
    refuse(TypeError("Expected an input array of unsigned byte data type"), array.dtype != np.uint8)
    octets = moveaxis(np.repeat(array, 8, axis), axis, -1)
    bits = (octets >> _shifts(octets.extents[-1], bitorder)) & 1
    return layout.copied(moveaxis(bits, -1, axis), layout.order_like(array, "A"))
