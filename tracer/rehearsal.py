"""Works out what a host call will do and give, without making it."""

from __future__ import annotations

import functools
import operator
import random
import time
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from varjit.graph.core import OBJECT, Type, Var
from varjit.graph.sizes import Size, Symbol
from varjit.tracer import library
from varjit.tracer.errors import Unsupported
from varjit.tracer.objects import Closure, Opaque, Partial, StandIn, like, parts, references
from varjit.tracer.outside import is_numeric
from varjit.tracer.values import PYTHON_NUMBERS, Array, Scalar, scalar

if TYPE_CHECKING:
    from varjit.tracer.interpreter import Interpreter

_GENERATORS = {
    np.random.Generator: lambda: np.random.default_rng(0),
    np.random.RandomState: lambda: np.random.RandomState(0),
    random.Random: lambda: random.Random(0),
}
_KNOWN_RESULTS = {
    bool: False, isinstance: False, hasattr: False, callable: False, operator.is_: False, operator.contains: False,
    len: 0, int: 0, operator.index: 0, float: 0.0, complex: 0j, print: None, list.append: None, setattr: None,
    delattr: None, operator.setitem: None, operator.delitem: None, warnings.warn: None, time.sleep: None,
    time.time: 0.0, time.perf_counter: 0.0, time.monotonic: 0.0, time.process_time: 0.0,
}  # fmt: skip
_KNOWN_CLASSES = {str.format: str, repr: str, np.random.default_rng: np.random.Generator, type: None}
_KEEPERS = frozenset(
    {"append", "appendleft", "put", "add", "setattr", "setitem", "extend", "update", "insert"}
)
_FICKLE = frozenset(
    {"eig", "eigvals", "roots", "polyroots", "real_if_close", "poly", "sqrtm", "logm", "funm"}
)
"""Functions whose result is real or complex as the data decides."""


@dataclass
class Outcome:
    """A result laid out as vars. `flatten` takes a real one apart, and says whether it was as expected."""

    types: list[Type]
    flatten: Callable[[Any], tuple[list[Any], bool]]
    build: Callable[[Iterator[Var]], Any]
    varying: list[Symbol] = field(default_factory=list)


@dataclass
class Expectation:
    outcome: Outcome
    written: Sequence[Array] = ()
    is_checked: bool = False
    is_pure: bool = False
    borrows: bool = False
    """Whether the call is known to be done with its arrays when it returns, and so needs no copies."""
    keeps: bool = False
    changes_objects: bool = False


def is_callback(value: Any) -> bool:
    """Whether a value is code of the user's, which a library function that is given it may run."""
    return isinstance(value, (Closure, Partial)) or (
        isinstance(value, types.FunctionType) and not library.is_library(value)
    )


def expect(interpreter: Interpreter, function: Any, args: Any, kwargs: Any, declared: Any) -> Expectation:
    inside = list(references([args, kwargs], stop=lambda value: isinstance(value, StandIn)))
    arrays = [value for value in inside if isinstance(value, Array)]
    name = getattr(function, "__name__", "")
    if declared is not None:
        return Expectation(_declared(declared, name), changes_objects=True)
    calls_back = any(map(is_callback, inside))
    is_foreign = any(isinstance(value, Opaque) and value.real is not None for value in inside)
    is_exception = isinstance(function, type) and issubclass(function, BaseException)
    is_pure = (library.is_pure(function) or is_exception) and not calls_back and not is_foreign
    stand_in = _scratch_generator(function, args)
    if (stand_in or is_pure or _applies_scipy_object(function, args)) and not calls_back and not is_exception:
        expected = _rehearse(
            interpreter, stand_in or function, args, kwargs, arrays, is_random=bool(stand_in)
        )
        if expected is not None:
            if name in _FICKLE or "scimath" in library.module_of(function):
                interpreter.needs_rerun = Unsupported(
                    f"{name} gives real or complex numbers as the data decides, in a function with side effects",
                    source=interpreter.context.source,
                )
            return expected
    if function in _KNOWN_RESULTS:
        outcome = _like(_KNOWN_RESULTS[function], None)
    else:
        outcome = _opaque(_KNOWN_CLASSES.get(function, function if isinstance(function, type) else None))
    observes = library.only_observes(function) or function is str.format or is_exception
    is_operator = library.package_of(function) in ("_operator", "builtins") and function is not operator.call
    keeps = name in _KEEPERS and not (args and isinstance(args[0], Array))
    if is_operator or observes or keeps:
        is_in_place = (
            name.startswith("i")
            and f"__{name}__" in vars(np.ndarray)
            and name not in ("index", "invert", "int")
        )
        written = [
            each for each in args[:1] if isinstance(each, Array) and (is_in_place or name == "setitem")
        ]
        if written and is_in_place:
            outcome = Outcome([], lambda result: ([], True), lambda vars: written[0])
    else:
        written = arrays
    changes_objects = not (is_pure or observes or (is_operator and not keeps))
    return Expectation(
        outcome,
        written,
        is_pure=is_pure,
        borrows=function is print,
        keeps=keeps,
        changes_objects=changes_objects,
    )


def _scratch_generator(function: Any, args: Any) -> Any:
    """If a call draws random numbers, a function that draws the same kind from a generator of its own."""
    receiver = getattr(function, "__self__", None)
    is_member = (
        receiver is None and bool(args) and isinstance(args[0], Opaque) and hasattr(function, "__objclass__")
    )
    kind, name = args[0].type if is_member else type(receiver), getattr(function, "__name__", "")
    if kind not in _GENERATORS or (
        kind is random.Random and name in ("choice", "choices", "sample", "shuffle")
    ):
        return None
    method = getattr(_GENERATORS[kind](), name)
    return (lambda own, /, *rest, **named: method(*rest, **named)) if is_member else method


def _applies_scipy_object(function: Any, args: Any) -> bool:
    """Whether this is a product with a sparse matrix, or a call of an interpolator or the like."""
    is_product = function in (operator.matmul, operator.call) or getattr(function, "__name__", "") == "dot"
    objects = [each.real for each in args if isinstance(each, Opaque)]
    return is_product and bool(objects) and all(library.package_of(type(each)) == "scipy" for each in objects)


def _rehearse(
    interpreter: Interpreter, function: Any, args: Any, kwargs: Any, arrays: list[Array], is_random: bool
) -> Expectation | None:
    facts, source = interpreter.context.facts, np.random.default_rng(0)
    samples: dict[Array, np.ndarray] = {}

    def sample(value: Any) -> Any:
        if isinstance(value, Array):
            if value not in samples:
                samples[value] = _sample_array(interpreter, value, source)
            return samples[value]
        if isinstance(value, Scalar):
            return value.type(
                facts.estimate(value.symbolic)
                if value.symbolic is not None
                else 0.5
                if value.dtype.kind == "f"
                else 1
            )
        if isinstance(value, Opaque) and (value.real is not None or value.type in _GENERATORS):
            return value.real
        if isinstance(value, StandIn):
            raise LookupError
        return (
            like(value, [sample(part) for part in parts(value)])
            if isinstance(value, (tuple, list, dict, slice))
            else value
        )

    for may_write in (False, True)[getattr(function, "__name__", "") == "at" :]:  # `at` ignores the flag.
        try:
            given, named = sample((args, kwargs))
            for array in samples.values():
                array.flags.writeable = may_write
            result = function(*given, **named)
        except Exception:
            samples = {array: made.copy() for array, made in samples.items()}
            continue
        return _expectation(
            interpreter, result, samples, arrays if may_write else [], (args, kwargs), is_random
        )
    return None


def _sample_array(interpreter: Interpreter, array: Array, source: np.random.Generator) -> np.ndarray:
    """The array's contents if known or given, otherwise numbers that most functions accept."""
    if (known := array.read().value) is not None:
        return known.copy()
    real = interpreter.outside.arrays.get(array.storage, (None, None))[1]
    if array is array.storage.owner and isinstance(real, np.ndarray):
        return real.copy()
    shape = tuple(max(interpreter.context.facts.estimate(extent), 0) for extent in array.extents)
    if array.dtype.kind in "biu":
        return np.ones(shape, array.dtype)
    made = source.uniform(0.1, 0.9, shape)
    if len(shape) == 1:
        made = np.sort(made) / made.sum()
    elif len(shape) > 1 and shape[-1] == shape[-2]:
        made = made + made.swapaxes(-1, -2) + 2 * shape[-1] * np.eye(shape[-1])
    return np.asarray(made, array.dtype)


def _expectation(
    interpreter: Interpreter,
    result: Any,
    samples: dict[Array, np.ndarray],
    written: Any,
    given: Any,
    is_random: bool,
) -> Expectation:
    for made in (value for value in references([result]) if isinstance(value, np.ndarray)):
        for array, passed in samples.items():
            if result is passed:
                return Expectation(
                    Outcome([], lambda result: ([], True), lambda vars: array), written, is_pure=not is_random
                )
            if np.may_share_memory(made, passed):
                raise Unsupported(
                    "a function with no compiled form gives a view of its argument", "give it a copy"
                )
    extent = functools.partial(_drawn_extent, interpreter, given) if is_random else None
    is_opaque = not _is_typed(result)
    outcome = _opaque(type(result)) if is_opaque else _like(result, extent)
    return Expectation(outcome, written, not is_opaque and not is_random, not is_random, borrows=is_random)


def _drawn_extent(interpreter: Interpreter, given: Any, extent: int) -> Size | None:
    """Each extent of a random draw is one of the integers or extents that it was given."""
    facts, sizes = interpreter.context.facts, []
    for value in references([given], stop=lambda value: isinstance(value, StandIn)):
        if isinstance(value, Scalar) and value.symbolic is None and value.dtype.kind in "iu":
            return None
        sizes += (
            value.extents
            if isinstance(value, Array)
            else [value.symbolic]
            if isinstance(value, Scalar)
            else [value]
            if isinstance(value, (int, np.integer))
            else []
        )
    first, *others = [size for size in sizes if size is not None and facts.estimate(size) == extent] or [
        extent
    ]
    return first if all(facts.ensure_equal(first, other) for other in others) else None


def _is_typed(result: Any) -> bool:
    if isinstance(result, tuple):
        return (type(result) is tuple or hasattr(result, "_replace")) and all(map(_is_typed, result))
    if type(result) is np.ndarray or isinstance(result, np.generic):
        return is_numeric(result.dtype)
    return result is None or type(result) in PYTHON_NUMBERS


def _opaque(kind: type | None) -> Outcome:
    return Outcome([Type(OBJECT)], lambda result: ([result], True), lambda vars: Opaque(next(vars), kind))


def _like(model: Any, extent_of: Callable[[int], Size | None] | None) -> Outcome:
    """The outcome for results of a model's types. Extents that `extent_of` does not give may vary."""
    kind = type(model)
    if model is None:
        return Outcome([], lambda result: ([], result is None), lambda vars: None)
    if isinstance(model, tuple):
        return _tuple(kind, [_like(item, extent_of) for item in model])
    dtype, ndim = np.asarray(model).dtype, np.ndim(model)
    order = tuple(range(ndim))[:: -1 if isinstance(model, np.ndarray) and np.isfortran(model) else 1]
    known = [extent_of(np.shape(model)[axis]) if extent_of else None for axis in order]
    shape = tuple(Symbol("extent") if size is None else size for size in known)

    def flatten(result: Any) -> tuple[list[Any], bool]:
        fits = type(result) is kind and (made := np.asarray(result)).dtype == dtype and made.ndim == ndim
        return [made.transpose(order) if fits else np.zeros((0,) * ndim, dtype)], fits

    def build(vars: Iterator[Var]) -> Any:
        return Array.of(next(vars), order) if kind is np.ndarray else scalar(next(vars), kind)

    return Outcome([Type(dtype, shape)], flatten, build, [n for n, size in zip(shape, known) if size is None])  # type: ignore[misc]


def _tuple(kind: type, items: list[Outcome]) -> Outcome:
    flatteners = [item.flatten for item in items]

    def flatten(result: Any) -> tuple[list[Any], bool]:
        fits = isinstance(result, tuple) and len(result) == len(flatteners)
        found = [each(item) for each, item in zip(flatteners, result if fits else [None] * len(flatteners))]
        return [output for outputs, _ in found for output in outputs], fits and all(fit for _, fit in found)

    return Outcome(
        [type for item in items for type in item.types],
        flatten,
        lambda vars: tuple.__new__(kind, [item.build(vars) for item in items]),
        [symbol for item in items for symbol in item.varying],
    )


def _declared(spec: Any, name: str) -> Outcome:
    """The outcome that a user promised. Each name in a shape is a size that the result decides."""
    if isinstance(spec, tuple):
        return _tuple(tuple, [_declared(item, name) for item in spec])
    shape = tuple(Symbol(n) if isinstance(n, str) else n for n in spec.shape)

    def flatten(result: Any) -> tuple[list[Any], bool]:
        made = np.asarray(result)
        is_shaped = made.ndim == len(shape) and all(
            isinstance(n, str) or n == m for n, m in zip(spec.shape, made.shape)
        )
        if not is_shaped or not np.can_cast(made.dtype, spec.dtype, "same_kind"):
            raise TypeError(f"{name} gave {made.dtype}{list(made.shape)}, but was declared to give {spec}")
        return [made.astype(spec.dtype, copy=False)], True

    def build(vars: Iterator[Var]) -> Any:
        return Array.of(next(vars)) if shape else scalar(next(vars), spec.python_type)

    return Outcome([Type(spec.dtype, shape)], flatten, build, [n for n in shape if isinstance(n, Symbol)])
