"""Works out what a host call will do and give, without making it.

A pure function is rehearsed on made-up arrays, and a random draw on a scratch generator. That shows the
types of the result, which are checked when the program runs, and whether the arrays are written. Of any
other call only a little is known by its name, and its result is opaque.
"""

from __future__ import annotations

import functools
import operator
import random
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from varjit.graph.core import Layout
from varjit.graph.sizes import Size
from varjit.tracer import library
from varjit.tracer.errors import Unsupported
from varjit.tracer.host import result_types
from varjit.tracer.host.callbacks import is_users_code
from varjit.tracer.language import operations
from varjit.tracer.numpy_rules import layout
from varjit.tracer.objects import Opaque, StandIn, like, parts, references, shallow
from varjit.tracer.values import Array, Scalar, inverse

if TYPE_CHECKING:
    from varjit.tracer.interpreter import Interpreter

_GENERATORS: dict[Any, Callable[[int], Any]] = {
    np.random.Generator: np.random.default_rng,
    np.random.RandomState: np.random.RandomState,
    random.Random: random.Random,
}
_KNOWN_RESULTS: dict[Any, Any] = {
    **dict.fromkeys([bool, isinstance, hasattr, callable, operator.is_, operator.contains], False),
    **dict.fromkeys([len, int, operator.index], 0),
    **dict.fromkeys([float, time.time, time.perf_counter, time.monotonic, time.process_time], 0.0),
    **dict.fromkeys(
        [print, list.append, setattr, delattr, operator.setitem, operator.delitem, warnings.warn]
    ),
}
_KNOWN_CLASSES = {str.format: str, repr: str, np.random.default_rng: np.random.Generator, type: None}
_KEEPERS = frozenset(
    """append appendleft extend extendleft insert add put put_nowait update setdefault setattr setitem
    heappush insort deque defaultdict OrderedDict ChainMap""".split()  # noqa: SIM905
)
_FICKLE = {"eig", "eigvals", "roots", "polyroots", "real_if_close", "poly", "sqrtm", "logm", "funm"}
"""Functions whose result is real or complex as the data decides."""


@dataclass
class Expectation:
    result_type: result_types.ResultType
    written: Sequence[Array] = ()
    is_pure: bool = False
    borrows: bool = False
    """Whether the call is known to be done with its arrays when it returns, and so needs no copies."""
    keeps: bool = False
    changes_objects: bool = False
    given_back: Array | None = None
    """The argument that the call gave back when it was rehearsed, and so must when it runs."""


def expect(interpreter: Interpreter, function: Any, args: Any, kwargs: Any) -> Expectation:
    given = shallow([args, kwargs])
    is_contained = not any(map(is_users_code, given))
    is_foreign = any(isinstance(value, Opaque) and value.real is not None for value in given)
    is_pure = (library.is_pure(function) or _is_exception(function)) and is_contained and not is_foreign
    if function in (operator.pow, pow) and _is_power_of_flags(*args):
        return Expectation(result_types.opaque(np.ndarray if args[0].ndim else None), is_pure=True)
    draw = _scratch_draw(function, args)
    if (
        draw
        or (is_pure and not _is_exception(function))
        or (is_contained and _applies_scipy_object(function, args))
    ):
        expected = _rehearse(interpreter, draw or function, args, kwargs, is_random=bool(draw))
        if expected is not None:
            name = library.name_of(function)
            if name in _FICKLE or "scimath" in library.module_of(function):
                cause = f"the data decides whether {name} is complex, in a function with side effects"
                interpreter.needs_rerun = Unsupported(cause, "call it outside", interpreter.context.source)
            expected.changes_objects = name == "shuffle"
            return expected
    arrays = [value for value in given if isinstance(value, Array)]
    if is_pure and isinstance(out := kwargs.get("out"), Array):
        return Expectation(result_types.always(out), arrays, is_pure, given_back=out)
    return _by_name(function, args, arrays, is_pure)


def _is_exception(function: Any) -> bool:
    return isinstance(function, type) and issubclass(function, BaseException)


def _is_power_of_flags(*operands: Any) -> bool:
    """No rehearsal shows its dtype: the square of a boolean array is int8, and other powers are int64."""
    match operands:
        case Array() as base, Scalar() as exponent:
            return base.dtype.kind == "b" and exponent.type is int
    return False


def _by_name(function: Any, args: Any, arrays: list[Array], is_pure: bool) -> Expectation:
    target = args[0] if args and isinstance(args[0], Array) else None
    if target is not None and (function is operator.setitem or function in operations.IN_PLACE.values()):
        return Expectation(
            result_types.always(None if function is operator.setitem else target), [target], is_pure
        )
    if function not in _KNOWN_RESULTS:
        result_type = result_types.opaque(
            _KNOWN_CLASSES.get(function, function if isinstance(function, type) else None)
        )
    else:
        result_type = result_types.modelled_on(_KNOWN_RESULTS[function])
        result_type.may_differ = function in (int, operator.index)
    if function is operator.is_:  # Only the very objects will do.
        return Expectation(result_type, is_pure=True, keeps=True)
    if library.name_of(function) in _KEEPERS and target is None and function is not operator.add:
        return Expectation(result_type, keeps=True, changes_objects=True)
    is_operator = library.package_of(function) in ("_operator", "builtins") and function is not operator.call
    if (
        (is_operator and not hasattr(function, "__objclass__"))
        or library.only_observes(function)
        or _is_exception(function)
    ):
        return Expectation(result_type, is_pure=is_pure, borrows=function is print)
    return Expectation(
        result_type, () if function is str.format else arrays, is_pure, changes_objects=not is_pure
    )


def _scratch_draw(function: Any, args: Any) -> Any:
    """If a call draws random numbers, a function that draws the same kind from a generator of its own."""
    is_member = hasattr(function, "__objclass__") and bool(args) and isinstance(args[0], Opaque)
    kind = args[0].type if is_member else type(getattr(function, "__self__", None))
    name = library.name_of(function)
    picks_objects = kind is random.Random and name in (
        "choice",
        "choices",
        "sample",
        "shuffle",
        "getrandbits",
    )
    if kind not in _GENERATORS or picks_objects:
        return None
    method = getattr(_GENERATORS[kind](0), name)
    return (lambda own, /, *rest, **named: method(*rest, **named)) if is_member else method


def _applies_scipy_object(function: Any, args: Any) -> bool:
    """Whether this is a product with a sparse matrix, or a call of an interpolator or the like."""
    is_product = function in (operator.matmul, operator.call) or library.name_of(function) == "dot"
    kinds = [type(each.real) for each in args if isinstance(each, Opaque)]
    is_stateless = all(
        library.package_of(kind) == "scipy" and "stats" not in kind.__module__ for kind in kinds
    )
    return is_product and bool(kinds) and is_stateless


def _rehearse(
    interpreter: Interpreter, function: Any, args: Any, kwargs: Any, is_random: bool
) -> Expectation | None:
    given = shallow([args, kwargs])
    stand_ins = (value for value in given if isinstance(value, StandIn))
    if not all(isinstance(v, Opaque) and (v.real is not None or v.type in _GENERATORS) for v in stand_ins):
        return None
    samples = {
        array: _in_order_of(array, _sample_array(interpreter, array))
        for array in given
        if isinstance(array, Array)
    }

    def sample(value: Any) -> Any:
        match value:
            case Array():
                return samples[value]
            case Scalar(symbolic=None):
                return value.type(0.5 if value.dtype.kind == "f" else 1)
            case Scalar():
                return value.type(interpreter.context.facts.estimate(value.symbolic))  # type: ignore[arg-type]
            case Opaque():
                return value.real
            case tuple() | list() | dict() | slice():
                return like(value, [sample(part) for part in parts(value)])
        return value

    # A function that writes fails on read-only arrays. `ufunc.at` ignores the flag, and `require` reads it.
    name = library.name_of(function)
    for may_write in [True] if name in ("at", "require") else [False, True]:
        for array in samples.values():
            array.flags.writeable = may_write
        try:
            result = function(*sample(args), **sample(kwargs))
        except Exception:
            continue
        extent_of = functools.partial(_drawn_extent, interpreter, given) if is_random else lambda extent: None
        written, given_back = (
            list(samples) if may_write else [],
            _given_back(result, samples, may_write and name != "require"),
        )
        is_typed = result_types.has_type(result)
        if given_back is not None:
            result_type = result_types.always(given_back)
        else:
            result_type = (
                result_types.modelled_on(result, extent_of) if is_typed else result_types.opaque(type(result))
            )
        return Expectation(result_type, written, not is_random, borrows=is_typed, given_back=given_back)
    return None


def _in_order_of(array: Array, sample: np.ndarray) -> np.ndarray:
    """A copy that lies in memory as the one that the call will be given."""
    order = layout.kept_order(array)
    return np.array(sample.transpose(order), order="C").transpose(inverse(order))


def _sample_array(interpreter: Interpreter, array: Array) -> np.ndarray:
    """The array's contents if they are known or given, otherwise numbers that most functions accept."""
    if (known := array.read().value) is not None:
        return known
    real = interpreter.outside.arrays.get(array.storage, (None, None))[1]
    if array is array.storage.owner and isinstance(real, np.ndarray):
        return real
    shape = tuple(max(interpreter.context.facts.estimate(extent), 0) for extent in array.extents)
    if array.dtype.kind in "biu":
        return np.ones(shape, array.dtype)
    made = np.random.default_rng(0).uniform(0.1, 0.9, shape)
    if len(shape) == 1:  # Ascending, and a probability distribution.
        made = np.sort(made) / made.sum()
    elif len(shape) > 1 and shape[-1] == shape[-2]:  # Positive definite.
        made = made + made.swapaxes(-1, -2) + 2 * shape[-1] * np.eye(shape[-1])
    return np.array(made, array.dtype)


def _given_back(result: Any, samples: dict[Array, np.ndarray], is_output: bool) -> Array | None:
    """The argument that is the result, if any. A call gets copies, so no other sharing can be followed."""
    made = [value for value in references([result]) if isinstance(value, np.ndarray)]
    for array, passed in samples.items():
        # A function that gives back the copy might have copied an array with gaps.
        has_gaps = array.permutation is None or array.storage.layout is not Layout.CONTIGUOUS
        if result is passed and (is_output or not has_gaps):
            return array
        if any(np.may_share_memory(each, passed) for each in made):
            cause = "a function with no compiled form gives a view of its argument"
            raise Unsupported(cause, "give it a copy")
    return None


def _drawn_extent(interpreter: Interpreter, given: list[Any], extent: int) -> Size | None:
    """Each extent of a random draw is one of the integers or extents that it was given."""
    facts, sizes = interpreter.context.facts, [int(n) for n in given if isinstance(n, (int, np.integer))]
    for value in given:
        if isinstance(value, Array):
            sizes += value.extents  # type: ignore[arg-type]
        elif isinstance(value, Scalar) and value.dtype.kind in "iu":
            if value.symbolic is None:
                return None
            sizes.append(value.symbolic)  # type: ignore[arg-type]
    first, *others = [size for size in sizes if facts.estimate(size) == extent] or [extent]
    return first if all(facts.ensure_equal(first, other) for other in others) else None
