"""Choosing among values element by element, rounding, and finding the true ones."""

import functools
from typing import Any

import numpy as np

from varjit.graph.core import BOOL, Var
from varjit.tracer.context import current
from varjit.tracer.errors import NoLowering, Raises
from varjit.tracer.numpy_rules import broadcasting, call, rule
from varjit.tracer.numpy_rules.conversion import (
    FLOAT,
    apply,
    as_array,
    as_operand,
    as_var,
    is_python_number,
    result_type,
    static,
)
from varjit.tracer.numpy_rules.masks import true_positions
from varjit.tracer.numpy_rules.ranges import limits
from varjit.tracer.numpy_rules.reductions import NO_VALUE
from varjit.tracer.numpy_rules.ufuncs import apply_ufunc, as_output, check_casting, deliver
from varjit.tracer.values import Array, scalar, type_of


def _decayed(array: Array) -> Any:
    return array if array.ndim else scalar(array.read())


@rule(np.where)
def where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return nonzero(condition)
    if len(choices) != 2:
        raise Raises(ValueError("either both or neither of x and y should be given"))
    operands = [as_operand(choice) for choice in choices]
    dtype = result_type(*operands)
    # Unlike a ufunc, `where` lets a Python int wrap around.
    operands = [
        as_array(item) if is_python_number(item) and dtype.kind in "iu" else item for item in operands
    ]
    return broadcasting.pointwise(
        functools.partial(apply, "where"), [condition, *operands], [BOOL, dtype, dtype]
    )


@rule(np.clip)
def clip(
    a: Any, a_min: Any = NO_VALUE, a_max: Any = NO_VALUE, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    if (a_min is NO_VALUE) != (a_max is NO_VALUE):
        raise Raises(TypeError("clip() needs both of a_min and a_max, or neither"))
    if a_min is NO_VALUE:
        return _clip_method(a, min, max, out)
    if min is not None or max is not None:
        raise Raises(ValueError("Passing `min` or `max` when `a_min` and `a_max` are provided is forbidden."))
    return _clip_method(a, a_min, a_max, out)


@rule(np.ndarray.clip)
def _clip_method(a: Any, /, min: Any = None, max: Any = None, out: Any = None) -> Any:
    array = as_array(a)
    low, high = _within(array, min, 0), _within(array, max, 1)
    if low is None and high is None:
        return apply_ufunc(np.positive, array, out=out)
    if low is None or high is None:
        return apply_ufunc(
            np.minimum if low is None else np.maximum, array, high if low is None else low, out=out
        )
    operands = [array, as_operand(low), as_operand(high)]

    def compute(x: Var, least: Var, most: Var) -> Var:
        if least.shape or most.shape:
            return apply("minimum", apply("maximum", x, least), most)
        return apply("minimum", most, apply("maximum", least, x))  # NumPy keeps the sign of a zero here.

    clipped = broadcasting.pointwise(compute, operands, [result_type(*operands)] * 3)
    if out is None:
        return _decayed(clipped)
    check_casting(clipped.dtype, as_output(out).dtype, "same_kind")
    broadcasting.assign(out, clipped)
    return out


def _within(array: Array, bound: Any, side: int) -> Any:
    """A Python int beyond the array's dtype is no bound at all."""
    if array.dtype.kind not in "iu" or type_of(bound) is not int:
        return bound
    limit = limits(array.dtype)[side]
    if type(bound) is int:
        return None if (bound >= limit if side else bound <= limit) else bound
    return bound if array.dtype.itemsize == 8 and limit else call(min if side else max, bound, limit)


@rule(np.round, np.around, np.ndarray.round)
def _round(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    builder, array, digits = current().builder, as_array(a), static(decimals)
    if type(digits) is not int or abs(digits) > 22 or (digits and array.dtype.kind == "b"):
        raise NoLowering("rounding to these digits has no compiled form")

    def rounded(x: Var) -> Var:
        if x.dtype.kind == "c":
            return apply("complex", rounded(apply("real", x)), rounded(apply("imag", x)))
        if x.dtype.kind in "iu":
            return x if digits >= 0 else builder.cast(rounded(builder.cast(x, FLOAT)), x.dtype)
        if not digits:
            return apply("rint", x)
        there, back = ("multiply", "divide") if digits > 0 else ("divide", "multiply")
        scale = as_var(10.0 ** abs(digits), x.dtype)
        return apply(back, apply("rint", apply(there, x, scale)), scale)

    dtype = np.dtype(np.float16) if array.dtype.kind == "b" else array.dtype
    return deliver(_decayed(broadcasting.pointwise(rounded, [array], [dtype])), out)


@rule(np.flatnonzero)
def flatnonzero(a: Any) -> Array:
    return Array.of(true_positions(as_var(as_array(a), BOOL)))


@rule(np.nonzero, np.ndarray.nonzero)
def nonzero(a: Any) -> tuple[Array, ...]:
    array = as_array(a)
    if not array.ndim:
        raise Raises(ValueError("Calling nonzero on 0d arrays is not allowed."))
    flat, found = flatnonzero(array).read(), []
    for extent in map(current().index, array.extents[:0:-1]):
        found.append(apply("remainder", flat, extent))
        flat = apply("floor_divide", flat, extent)
    return tuple(map(Array.of, [flat, *reversed(found)]))
