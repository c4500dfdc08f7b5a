"""The table of elementwise functions.

A row takes operands whose dtypes are exactly those of one of its loops: promotion and casting are the
tracer's business. `cost` is in rough units of one vector addition, and only guides tuning decisions.
"""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from varjit.graph.core import BOOL
from varjit.graph.ops.partials import PARTIALS, Partial

DType = np.dtype[Any]


@dataclass(frozen=True)
class Function:
    name: str
    arity: int
    evaluate: Callable[..., Any]
    result: Callable[..., DType | None]
    """The result's dtype for the operands' dtypes, or None if the function has no such loop."""
    cost: int

    def keeps(self, dtype: DType) -> bool:
        """Whether two operands of this dtype give a result of it."""
        result = self.result(dtype, dtype)
        return result is not None and result == dtype  # NumPy takes None for float64.

    @property
    def partials(self) -> tuple[Partial, ...]:
        """A derivative rule for each operand, unless the result is never a float."""
        return PARTIALS.get(self.name, ())


def _ufunc(name: str, cost: int) -> Function:
    ufunc = getattr(np, name)

    @functools.cache
    def result(*operands: DType) -> DType | None:
        try:
            *loop, output = ufunc.resolve_dtypes((*operands, None))
        except TypeError:
            return None
        return output if tuple(loop) == operands else None

    return Function(name, ufunc.nin, ufunc, result, cost)


def _same(kinds: str, result: Callable[[DType], DType] = lambda dtype: dtype) -> Callable[..., DType | None]:
    return lambda first, *rest: (
        result(first) if first.kind in kinds and all(other == first for other in rest) else None
    )


def _part(dtype: DType) -> DType:
    return np.finfo(dtype).dtype


def _complex(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), np.result_type(real, np.complex64))
    result.real, result.imag = real, imaginary
    return result


def _overflows(name: str, exact: Callable[[Any, Any], Any]) -> Function:
    def evaluate(left: np.ndarray, right: np.ndarray) -> Any:
        limits, true = np.iinfo(left.dtype), exact(left.astype(object), right.astype(object))
        return np.asarray((true < limits.min) | (true > limits.max), bool)

    return Function(f"{name}_overflows", 2, evaluate, _same("iu", lambda _: BOOL), 2)


def _from_math(name: str) -> Function:
    each = np.vectorize(getattr(math, name), otypes=[float])
    return Function(name, 1, lambda x: each(x).astype(x.dtype), _same("f"), 40)


_UFUNC_COSTS = {
    1: """add subtract multiply negative positive absolute fabs square conjugate maximum minimum fmax fmin
        equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor logical_not
        bitwise_and bitwise_or bitwise_xor invert left_shift right_shift floor ceil trunc rint isnan isinf
        isfinite signbit copysign deg2rad rad2deg degrees radians""",
    3: "sign heaviside bitwise_count",
    8: "divide reciprocal sqrt nextafter spacing ldexp",
    12: "floor_divide remainder fmod",
    20: "exp exp2 expm1 log log2 log10 log1p hypot",
    30: "sin cos tanh sinh cosh arctan arcsin arccos cbrt",
    50: "tan arctan2 arcsinh arccosh arctanh logaddexp logaddexp2 gcd lcm",
    80: "power float_power",
}

_ROWS = [
    *(_ufunc(name, cost) for cost, names in _UFUNC_COSTS.items() for name in names.split()),
    Function("where", 3, np.where, lambda mask, a, b: a if mask == BOOL and a == b else None, 1),
    Function("real", 1, np.real, _same("c", _part), 0),
    Function("imag", 1, np.imag, _same("c", _part), 0),
    Function("complex", 2, _complex, _same("f", lambda part: np.result_type(part, np.complex64)), 0),
    _overflows("add", operator.add),
    _overflows("subtract", operator.sub),
    _overflows("multiply", operator.mul),
    _from_math("erf"),
    _from_math("erfc"),
    # The product in the chain rule: a branch that was not taken contributes zero, even against NaN.
    Function("chain_multiply", 2, lambda a, b: np.where(a == 0, a, a * b), _same("fc"), 2),
]

FUNCTIONS = {row.name: row for row in _ROWS}

_IDENTITIES = {
    "add": 0,
    "multiply": 1,
    "logical_and": True,
    "logical_or": False,
    "logical_xor": False,
    "bitwise_and": -1,
    "bitwise_or": 0,
    "bitwise_xor": 0,
    "fmax": math.nan,
    "fmin": math.nan,
    "maximum": -math.inf,
    "minimum": math.inf,
    "logaddexp": -math.inf,
}

ASSOCIATIVE = frozenset(_IDENTITIES)
"""The functions that may reduce in any order."""


def identity(function: str, dtype: DType) -> np.ndarray:
    """The value that an associative function leaves every other unchanged with."""
    value: Any = _IDENTITIES[function]
    if dtype.kind in "biu" and not math.isfinite(value):
        low, high = (False, True) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.array(low if function in ("fmax", "maximum") else high, dtype)
    if dtype.kind == "c" and math.isinf(value):
        value = complex(value, value)
    return np.array(value).astype(dtype)
