"""The builtins and standard functions that look at an object's kind, iterate, or hold traced values.

Each entry may answer `NotImplemented` to have the call treated like any other.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import dataclasses
import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from varjit.graph import sizes
from varjit.graph.sizes import Size
from varjit.tracer import attributes, containers, iteration, names, operations, prelude, vectorize
from varjit.tracer.context import Context
from varjit.tracer.errors import NoLowering, Raises, Unsupported, as_the_function
from varjit.tracer.facts import Condition
from varjit.tracer.numpy_rules import ranges, rule_for
from varjit.tracer.numpy_rules.conversion import apply, as_size, is_scalar
from varjit.tracer.objects import (
    UNBOUND,
    Blend,
    Generator,
    Indexed,
    Instance,
    Mirror,
    Opaque,
    Partial,
    is_concrete,
    like,
    parts,
)
from varjit.tracer.values import Array, Traced, from_size

if TYPE_CHECKING:
    from varjit.tracer.interpreter import Interpreter

_TABLE: dict[Any, Callable[..., Any]] = {}
_NAMED_TUPLE = collections.namedtuple("_NAMED_TUPLE", "")
_TUPLE_METHODS = {_NAMED_TUPLE._replace.__code__, _NAMED_TUPLE._asdict.__code__, _NAMED_TUPLE._make.__code__}


def find(function: Any) -> Callable[..., Any] | None:
    if inspect.isfunction(function) and function.__code__ in _TUPLE_METHODS:
        return functools.partial(_named_tuple_method, function)
    if type(function).__hash__ is None:
        return None
    if function in operations.OPERATORS:
        return lambda interpreter, *operands: operations.operate(interpreter, function, *operands)
    return _TABLE.get(function)


def _stands_for(*functions: Any, settles: int = 0) -> Callable[[Any], Any]:
    """List a function, which is traced for each alternative of its first `settles` arguments."""

    def register(special: Any) -> Any:
        signature = inspect.signature(special)

        def entry(interpreter: Interpreter, /, *args: Any, **kwargs: Any) -> Any:
            try:
                signature.bind(interpreter, *args, **kwargs)
            except TypeError as error:
                raise Unsupported(f"these arguments of {functions[0].__name__} cannot be compiled") from error
            first, rest = args[:settles], args[settles:]
            return interpreter.using(first, lambda *given: special(interpreter, *given, *rest, **kwargs))

        _TABLE.update(dict.fromkeys(functions, entry))
        return special

    return register


def _interpreted(builtin: Any, written: Any) -> None:
    def entry(interpreter: Interpreter, /, *args: Any, **kwargs: Any) -> Any:
        is_known = is_concrete((args, kwargs)) and builtin in (sum, any, all, math.prod)
        return NotImplemented if is_known else interpreter.call(written, args, kwargs)

    _TABLE[builtin] = entry


for _builtin, _written in {
    sum: prelude.total, math.prod: prelude.product, any: prelude.some, all: prelude.every,
    functools.reduce: prelude.reduce, next: prelude.first, iter: prelude.iterate, map: prelude.mapped,
    filter: prelude.filtered, itertools.chain: prelude.chain,
}.items():  # fmt: skip
    _interpreted(_builtin, _written)


def _extreme(builtin: Any, interpreter: Interpreter, /, *args: Any, **kwargs: Any) -> Any:
    if is_concrete(args) and not kwargs:
        return NotImplemented
    if len(args) > 1 and not kwargs and all(map(is_scalar, args)):
        with contextlib.suppress(NoLowering):
            return rule_for(builtin)(*args)  # type: ignore[misc]
    if len(args) > 1 and not kwargs:
        return functools.reduce(lambda *pair: interpreter.call(prelude.better, [builtin is max, *pair]), args)
    return interpreter.call(prelude.extreme, [builtin is max, args if len(args) > 1 else args[0]], kwargs)


_TABLE.update({builtin: functools.partial(_extreme, builtin) for builtin in (min, max)})


def _conversion(builtin: Any, special: str, interpreter: Interpreter, /, *args: Any, **kwargs: Any) -> Any:
    method = attributes.special_method(interpreter, args[0], special) if args else None
    return interpreter.call(method, args[1:], kwargs) if method else NotImplemented


_TABLE.update(
    {f: functools.partial(_conversion, f, f"__{f.__name__}__") for f in (abs, float, int, round, str, repr)}
)


def _named_tuple_method(method: Any, interpreter: Interpreter, own: Any, /, *args: Any, **kwargs: Any) -> Any:
    args = tuple(iteration.expand(interpreter, items) for items in args)
    with as_the_function():
        return method(own, *args, **kwargs)


@_stands_for(len, settles=1)
def _len(interpreter: Interpreter, value: Any, /) -> Any:
    return from_size(iteration.length(interpreter, value))


@_stands_for(bool, operator.truth)
def _bool(interpreter: Interpreter, value: Any = False, /) -> Any:
    return interpreter.truth(value)


@_stands_for(isinstance, settles=1)
def _isinstance(interpreter: Interpreter, value: Any, classes: Any, /) -> Any:
    if (kind := attributes.class_of(value)) is None:
        return interpreter.host_call(isinstance, [value, classes], {})
    with as_the_function():
        return issubclass(kind, classes)


@_stands_for(type, settles=1)
def _type(interpreter: Interpreter, value: Any, /) -> Any:
    return attributes.class_of(value) or interpreter.host_call(type, [value], {})


@_stands_for(callable, settles=1)
def _callable(interpreter: Interpreter, value: Any, /) -> Any:
    if (kind := attributes.class_of(value)) is None:
        return interpreter.host_call(callable, [value], {})
    return any("__call__" in vars(base) for base in kind.__mro__)


@_stands_for(getattr, settles=2)
def _getattr(interpreter: Interpreter, owner: Any, name: Any, default: Any = UNBOUND, /) -> Any:
    if default is UNBOUND:
        return attributes.load(interpreter, owner, containers.as_key(interpreter, name))
    if isinstance(owner, Opaque):
        return interpreter.host_call(getattr, [owner, name, default], {})
    found = attributes.find(interpreter, owner, containers.as_key(interpreter, name))
    return interpreter.using([found], lambda value: default if value is UNBOUND else value)


@_stands_for(hasattr, settles=2)
def _hasattr(interpreter: Interpreter, owner: Any, name: Any, /) -> Any:
    name = containers.as_key(interpreter, name)
    if isinstance(owner, Opaque):
        return interpreter.host_call(hasattr, [owner, name], {})
    if isinstance(owner, Traced):
        return hasattr(owner.type, name)
    return interpreter.using([attributes.find(interpreter, owner, name)], lambda value: value is not UNBOUND)


@_stands_for(setattr, delattr)
def _setattr(interpreter: Interpreter, owner: Any, name: Any, value: Any = UNBOUND, /) -> None:
    attributes.store(interpreter, owner, containers.as_key(interpreter, name), value)


@_stands_for(object.__setattr__, settles=1)
def _object_setattr(interpreter: Interpreter, owner: Any, name: Any, value: Any, /) -> Any:
    if not isinstance(owner, Instance):
        return NotImplemented
    return attributes.store_plainly(interpreter, owner, containers.as_key(interpreter, name), value)


@_stands_for(object.__init__)
def _object_init(interpreter: Interpreter, owner: Any, /) -> None:
    return None


@_stands_for(super)
def _super(interpreter: Interpreter, *args: Any) -> Any:
    if args:
        return attributes.Super(*args)
    signature = interpreter.frame.definition.node.args
    receiver = interpreter.frame.variables[(signature.posonlyargs + signature.args)[0].arg]
    return attributes.Super(names.load(interpreter, "__class__"), receiver)


@_stands_for(operator.getitem)
def _getitem(interpreter: Interpreter, container: Any, key: Any, /) -> Any:
    return containers.load(interpreter, container, key)


@_stands_for(operator.setitem, operator.delitem)
def _setitem(interpreter: Interpreter, container: Any, key: Any, value: Any = UNBOUND, /) -> None:
    containers.store(interpreter, container, key, value)


@_stands_for(slice)
def _slice(interpreter: Interpreter, *bounds: Any) -> Any:
    with as_the_function():
        return slice(*bounds)


@_stands_for(list, settles=1)
def _list(interpreter: Interpreter, items: Any = (), /) -> Any:
    return (
        iteration.collect(interpreter, items)
        if not isinstance(items, range)
        else iteration.expand(interpreter, items)
    )


@_stands_for(tuple, settles=1)
def _tuple(interpreter: Interpreter, items: Any = (), /) -> Any:
    return items if type(items) is tuple else tuple(iteration.expand(interpreter, items))


@_stands_for(dict, settles=1)
def _dict(interpreter: Interpreter, items: Any = (), /, **named: Any) -> Any:
    if containers.kind_of(items) is dict:
        return interpreter.outside.open(items) | named
    pairs = (iteration.unpack(interpreter, pair, 2, None) for pair in iteration.expand(interpreter, items))
    return {containers.as_key(interpreter, key): value for key, value in pairs} | named


@_stands_for(sorted, settles=1)
def _sorted(interpreter: Interpreter, items: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    if isinstance(items, (Array, Opaque)) and key is None:
        return NotImplemented
    found = iteration.expand(interpreter, items)
    marks = found if key is None else [interpreter.call(key, [item]) for item in found]
    if key is None and not all(isinstance(mark, tuple) or is_concrete(mark) for mark in marks):
        return interpreter.host_call(sorted, [found], {"reverse": reverse})
    with as_the_function():  # Comparing values that depend on the data is refused by those values.
        return [found[k] for k in sorted(range(len(found)), key=marks.__getitem__, reverse=reverse)]


@_stands_for(range)
def _range(interpreter: Interpreter, *bounds: Any) -> Any:
    if is_concrete(bounds) or not 1 <= len(bounds) <= 3:
        return NotImplemented
    bounds = tuple(
        each.wide if isinstance(each, Blend) and each.wide.dtype.kind in "iu" else each for each in bounds
    )
    bounds = tuple(
        interpreter.host_call(operator.index, [b], {}) if isinstance(b, Opaque) else b for b in bounds
    )
    if not all(isinstance(each, Traced) or is_concrete(each) for each in bounds):
        return _range(interpreter, *(interpreter.call(operator.index, [each]) for each in bounds))
    found = [as_size(bound) for bound in bounds]
    start, stop, step = (0, *found, 1) if len(found) == 1 else (*found, 1)[:3]
    count = _range_length(interpreter.context, stop - start, step)
    return Indexed(
        range, count, lambda k: from_size(start + k * step), bounds=tuple(map(from_size, (start, stop, step)))
    )


def _range_length(context: Context, span: Size, step: Size) -> Size:
    """How many items a range has, or a negative number for none."""
    context.check(Condition(step, "!="), ValueError, "range() arg 3 must not be zero")
    is_rising = context.facts.decide(step)
    magnitude = sizes.maximum(step, -step) if is_rising is None else step if is_rising else -step
    stride = context.facts.maximum(magnitude, 1)
    rising, falling = ((distance + stride - 1) // stride for distance in (span, -span))
    if is_rising is not None:
        return rising if is_rising else falling
    count = apply("where", context.test(Condition(step)), context.index(rising), context.index(falling))
    return context.bind(count, *ranges.bounds(count))


@_stands_for(itertools.count)
def _count(interpreter: Interpreter, start: Any = 0, step: Any = 1) -> Any:
    first, stride = as_size(start), as_size(step)
    return Indexed(itertools.count, None, lambda k: from_size(first + k * stride))


@_stands_for(enumerate, settles=1)
def _enumerate(interpreter: Interpreter, iterable: Any, start: Any = 0) -> Any:
    if isinstance(iterable, Generator):
        return interpreter.call(prelude.numbered, [iterable, start])
    items, first = iteration.as_indexed(interpreter, iterable), as_size(start)
    return Indexed(
        enumerate,
        items.length,
        lambda k: (from_size(first + k), items.item(k)),
        items.sources,
        items.holds_objects,
    )


@_stands_for(zip, settles=64)
def _zip(interpreter: Interpreter, *iterables: Any, strict: Any = False) -> Any:
    context, columns = interpreter.context, [iteration.as_indexed(interpreter, each) for each in iterables]
    counts = [column.length for column in columns if column.length is not None]
    for other in counts[1:] if strict else ():
        context.check(
            Condition(other - counts[0], "=="), ValueError, "zip() arguments differ in length", rerun=True
        )
    shortest = functools.reduce(context.facts.minimum, counts or [0])
    holds_objects = any(column.holds_objects for column in columns)
    is_endless = bool(columns) and not counts
    count = None if is_endless else context.facts.specialise(shortest) if holds_objects else shortest
    sources = tuple(source for column in columns for source in column.sources)
    return Indexed(zip, count, lambda k: tuple(column.item(k) for column in columns), sources, holds_objects)


@_stands_for(reversed, settles=1)
def _reversed(interpreter: Interpreter, sequence: Any, /) -> Any:
    if isinstance(sequence, Generator) or (isinstance(sequence, Indexed) and not sequence.is_sized):
        raise Raises(TypeError("this object is not reversible"))
    items: Any = iteration.as_indexed(interpreter, sequence)
    return Indexed(
        reversed, items.length, lambda k: items.item(items.length - 1 - k), items.sources, items.holds_objects
    )


@_stands_for(itertools.pairwise, settles=1)
def _pairwise(interpreter: Interpreter, iterable: Any, /) -> Any:
    items = iteration.as_indexed(interpreter, iterable)
    count = None if items.length is None else items.length - 1
    return Indexed(
        itertools.pairwise,
        count,
        lambda k: (items.item(k), items.item(k + 1)),
        items.sources,
        items.holds_objects,
    )


@_stands_for(itertools.product)
def _product(interpreter: Interpreter, *iterables: Any, repeat: Any = 1) -> Any:
    def pool(items: Any) -> Any:
        return items if attributes.class_of(items) is range else iteration.collect(interpreter, items)

    return interpreter.call(
        prelude.combinations, [tuple(map(pool, iterables)) * containers.as_key(interpreter, repeat)]
    )


@_stands_for(np.ndindex)
def _ndindex(interpreter: Interpreter, *shape: Any) -> Any:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _product(interpreter, *(interpreter.call(range, [extent]) for extent in extents))


@_stands_for(np.ndenumerate, settles=1)
def _ndenumerate(interpreter: Interpreter, array: Any, /) -> Any:
    array = interpreter.call(np.asarray, [array])
    return interpreter.call(prelude.located, [array, _ndindex(interpreter, array.shape)])


def _rearranging(function: Any, interpreter: Interpreter, items: Any, /, *args: Any, **kwargs: Any) -> Any:
    found = iteration.expand(interpreter, items)
    with as_the_function():
        made = iteration.listed(function(found, *containers.as_key(interpreter, args), **kwargs))
    return Indexed.over(function, made)


for _builtin in (
    itertools.combinations,
    itertools.permutations,
    itertools.combinations_with_replacement,
    itertools.islice,
):
    _TABLE[_builtin] = functools.partial(_rearranging, _builtin)


@_stands_for(functools.partial)
def _partial(interpreter: Interpreter, function: Any, /, *args: Any, **keywords: Any) -> Any:
    return Partial(function, args, keywords)


@_stands_for(np.vectorize)
def _vectorize(interpreter: Interpreter, pyfunc: Any, otypes: Any = None) -> Any:
    with as_the_function():
        checked = np.vectorize(len, interpreter.plain(otypes))
    return vectorize.vectorized(pyfunc, checked.otypes and tuple(map(np.dtype, checked.otypes)))


@_stands_for(functools.wraps)
def _wraps(interpreter: Interpreter, wrapped: Any) -> Any:
    return prelude.unchanged


@_stands_for(dataclasses.replace, settles=1)
def _replace(interpreter: Interpreter, instance: Any, /, **changes: Any) -> Any:
    with as_the_function():
        kept = [
            f.name
            for f in dataclasses.fields(attributes.class_of(instance))
            if f.init and f.name not in changes
        ]
    return interpreter.call(
        instance.type, (), {n: attributes.load(interpreter, instance, n) for n in kept} | changes
    )


@_stands_for(copy.copy, settles=1)
def _copy(interpreter: Interpreter, value: Any, /) -> Any:
    if isinstance(value, Array):
        return interpreter.call(np.copy, [value])
    if isinstance(value, (list, dict, Mirror)):
        return interpreter.outside.open(value).copy()
    return value if is_scalar(value) or isinstance(value, (tuple, str)) else NotImplemented


@_stands_for(copy.deepcopy, settles=1)
def _deepcopy(interpreter: Interpreter, value: Any, /) -> Any:
    copies: dict[int, Any] = {}

    def deep(each: Any) -> Any:
        each = interpreter.outside.open(each)
        if id(each) not in copies:
            if isinstance(each, (tuple, list, dict)):
                copies[id(each)] = like(each, [deep(part) for part in parts(each)])
            else:
                copies[id(each)] = each if each is None else _copy(interpreter, each)
        if copies[id(each)] is NotImplemented:
            raise Unsupported("a deep copy of an object cannot be compiled")
        return copies[id(each)]

    return deep(value)


def require_quiet(modes: Iterable[Any]) -> None:
    if not all(mode in (None, "ignore", "warn") for mode in modes):
        raise Unsupported(
            "compiled code does not detect floating-point errors", "test the result with np.isfinite"
        )


@_stands_for(np.errstate)
def _errstate(interpreter: Interpreter, **modes: Any) -> Any:
    require_quiet(containers.as_key(interpreter, tuple(modes.values())))
    return contextlib.nullcontext()


@_stands_for(contextlib.nullcontext)
def _nullcontext(interpreter: Interpreter, enter_result: Any = None) -> Any:
    return contextlib.nullcontext(enter_result)


def _refused(builtin: Any, interpreter: Interpreter, /, *args: Any, **kwargs: Any) -> Any:
    raise Unsupported(f"{builtin.__name__}() cannot be compiled", "call it outside the function")


for _builtin in (
    locals,
    globals,
    vars,
    dir,
    eval,
    exec,
    id,
    np.seterr,
    np.nditer,
    inspect.currentframe,
    breakpoint,
):
    _TABLE[_builtin] = functools.partial(_refused, _builtin)
