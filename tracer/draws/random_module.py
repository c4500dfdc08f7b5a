"""The methods of `random.Random`: a standard variate from the runtime, then Python's own arithmetic on it."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from varjit.graph import ops
from varjit.graph.core import INDEX, Type, Var
from varjit.tracer.context import current
from varjit.tracer.draws.streams import PYTHON, Stream, between, method, whole
from varjit.tracer.errors import NoLowering
from varjit.tracer.numpy_rules import call
from varjit.tracer.numpy_rules.conversion import FLOAT, apply, as_var, is_scalar
from varjit.tracer.numpy_rules.integer_bounds import bounds
from varjit.tracer.numpy_rules.scalars import wide_integers
from varjit.tracer.numpy_rules.scalars.python_numbers import forbid, forbid_overflow
from varjit.tracer.values import is_huge, scalar, type_of

_add, _subtract, _multiply, _divide = (
    functools.partial(call, function)
    for function in (operator.add, operator.sub, operator.mul, operator.truediv)
)


def _require_numbers(*values: Any) -> None:
    if not all(is_scalar(value) and not is_huge(value) for value in values):
        raise NoLowering("a parameter is not a number")


def _real(value: Any) -> Var:
    """A parameter on which Python's arithmetic is that of doubles."""
    if type_of(value) not in (int, float, np.float64, np.int64) or is_huge(value):
        raise NoLowering("a parameter is not a real number")
    return as_var(value, FLOAT)


def _variate(stream: Stream, name: str, meaning: Callable[..., float], *inputs: Var) -> Any:
    return scalar(stream.draw(f"varjit_python_{name}", meaning, inputs, Type(FLOAT)), float)


def _from_c(function: Callable[..., float], *inputs: Var) -> Var:
    """The C library's function, whose last bit may differ from ours."""

    def evaluate(*values: np.ndarray) -> list[float]:
        try:
            return [function(*values)]
        except OverflowError:
            return [math.inf]

    name = function.__name__
    primitive = ops.NativeCall(name, evaluate, (Type(FLOAT),), pure=True, symbol=name)
    return forbid_overflow(current().builder.emit(primitive, inputs).outputs[0], *inputs)


@method("random", PYTHON)
def _random(stream: Stream) -> Any:
    return _variate(stream, "random", PYTHON.random)


@method("uniform", PYTHON)
def _uniform(stream: Stream, a: Any, b: Any) -> Any:
    _require_numbers(a, b)
    width = _subtract(b, a)
    return _add(a, _multiply(width, _random(stream)))


@method("getrandbits", PYTHON)
def _bits(stream: Stream, k: Any) -> Any:
    context, count = current(), whole(k)
    if not context.facts.ensure(64 - bounds(count)[1]):
        raise NoLowering("the result may need more than 64 bits")
    context.check(apply("greater_equal", count, 0), ValueError, "number of bits must be non-negative")
    var = stream.draw("varjit_python_bits", PYTHON.getrandbits, [count], Type(wide_integers.UNSIGNED))
    most = 64 if count.value is None else int(count.value)
    if not context.facts.ensure(63 - bounds(count)[1]):
        return wide_integers.natural(var)
    var = context.builder.cast(var, INDEX)
    return between(var, context.index(0), context.index(2 ** min(most, 63) - 1))


def _wrapped_below(generator: Any, limit: int) -> np.ndarray:
    return np.array(generator._randbelow(limit % 2**64), np.uint64).astype(INDEX)


def _below(stream: Stream, limit: Var) -> Var:
    """Both are unsigned numbers in an int64, so that no range between two of those is too wide."""
    return stream.draw("varjit_python_below", _wrapped_below, [limit], Type(INDEX))


def _int(value: Any) -> Var:
    if type_of(value) not in (int, np.int64, np.int32):
        raise NoLowering("a bound is not an int")
    return whole(value)


@method("randrange", PYTHON)
def randrange(stream: Stream, start: Any, stop: Any = None, step: Any = 1) -> Any:
    if type(step) is not int or not 0 < step < 2**62 or (stop is None and step != 1):
        raise NoLowering("this step has no compiled form")
    context, (lowest, limit) = current(), map(_int, (0, start) if stop is None else (start, stop))
    context.check(apply("less", lowest, limit), ValueError, "empty range for randrange()")
    count = apply("subtract", limit, lowest)
    if step > 1:
        last = context.builder.cast(apply("subtract", count, 1), np.dtype(np.uint64))
        count = apply("add", context.builder.cast(apply("floor_divide", last, step), INDEX), 1)
    drawn = apply("add", lowest, apply("multiply", _below(stream, count), step))
    return between(drawn, lowest, limit, excess=1)


@method("randint", PYTHON)
def _randint(stream: Stream, a: Any, b: Any) -> Any:
    highest = _int(b)
    if type_of(b) is not int or not current().facts.ensure(2**63 - 2 - bounds(highest)[1]):
        return randrange(stream, a, _add(b, 1))
    return randrange(stream, a, scalar(apply("add", highest, 1), int))


@method("normalvariate", PYTHON)
def _normal(stream: Stream, mu: Any, sigma: Any) -> Any:
    _require_numbers(mu, sigma)
    return _add(mu, _multiply(_variate(stream, "normal", PYTHON.normalvariate), sigma))


@method("gauss", PYTHON)
def _gauss(stream: Stream, mu: Any, sigma: Any) -> Any:
    _require_numbers(mu, sigma)
    var = stream.draw(
        "varjit_python_gauss", lambda generator, _: generator.gauss(), [stream.generator], Type(FLOAT),
        (stream.offsets.bits, 0), fills=True, may_fail=True,
    )  # fmt: skip
    return _add(mu, _multiply(scalar(var, float), sigma))


@method("lognormvariate", PYTHON)
def _lognormal(stream: Stream, mu: Any, sigma: Any) -> Any:
    return scalar(_from_c(math.exp, _real(_normal(stream, mu, sigma))), float)


def _standard_exponential(stream: Stream) -> Any:
    return _variate(stream, "exponential", lambda generator: generator.expovariate(1.0))


@method("expovariate", PYTHON)
def _exponential(stream: Stream, lambd: Any) -> Any:
    _require_numbers(lambd)
    return _divide(_standard_exponential(stream), lambd)


def _shape(alpha: Any) -> Var:
    """NumPy's numbers would give some results their type. For an infinite shape, Python never ends."""
    if type_of(alpha) not in (int, float):
        raise NoLowering("a shape is not one of Python's numbers")
    shape = _real(alpha)
    holds = apply("logical_and", apply("greater", shape, 0), apply("isfinite", apply("add", shape, shape)))
    current().check(holds, ValueError, "gammavariate: alpha must be > 0.0 and finite")
    return shape


def _standard_gamma(stream: Stream, shape: Var) -> Any:
    return _variate(stream, "gamma", lambda generator, alpha: generator.gammavariate(alpha, 1.0), shape)


@method("gammavariate", PYTHON)
def _gamma(stream: Stream, alpha: Any, beta: Any) -> Any:
    forbid(apply("less_equal", _real(beta), 0), ValueError, "gammavariate: beta must be > 0.0")
    return _multiply(_standard_gamma(stream, _shape(alpha)), beta)


@method("betavariate", PYTHON)
def _beta(stream: Stream, alpha: Any, beta: Any) -> Any:
    def share(generator: Any, first: float, shape: float) -> float:
        return first / (first + generator.gammavariate(shape, 1.0)) if first else 0.0

    return _variate(stream, "beta", share, _standard_gamma(stream, _shape(alpha)).read(), _shape(beta))


def _root(base: Any, numerator: float, degree: Any) -> Any:
    if type_of(degree) not in (int, float):
        raise NoLowering("a shape is not one of Python's numbers")
    return scalar(_from_c(math.pow, base.read(), _real(_divide(numerator, degree))), float)


@method("paretovariate", PYTHON)
def _pareto(stream: Stream, alpha: Any) -> Any:
    return _root(_subtract(1.0, _random(stream)), -1.0, alpha)


@method("weibullvariate", PYTHON)
def _weibull(stream: Stream, alpha: Any, beta: Any) -> Any:
    _require_numbers(alpha)
    return _multiply(alpha, _root(_standard_exponential(stream), 1.0, beta))
