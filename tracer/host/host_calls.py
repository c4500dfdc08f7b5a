"""Calls that Python makes in their place in the program.

The op's inputs are the vars of the arguments, from which Python objects are made again when it runs. Its
outputs are the result, then the new contents of the arrays that the call may write. A call that
raises first makes the stores that the function has made so far, whose values are further inputs.
"""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from varjit.graph import ops
from varjit.graph.core import BOOL, OBJECT, Type, Var
from varjit.graph.index_map import IndexMap
from varjit.tracer import library, memmaps
from varjit.tracer.errors import Unsupported
from varjit.tracer.host import callbacks, result_types
from varjit.tracer.host.rehearsal import Expectation, expect
from varjit.tracer.numpy_rules import layout
from varjit.tracer.numpy_rules.reinterpreting import Reinterpreted
from varjit.tracer.objects import (
    UNBOUND,
    Choice,
    Closure,
    Instance,
    Mirror,
    Opaque,
    Run,
    StandIn,
    like,
    parts,
    references,
    shallow,
)
from varjit.tracer.outside import stores
from varjit.tracer.regions import buffered_lists
from varjit.tracer.values import Array, Method, Scalar, from_size, inverse

if TYPE_CHECKING:
    from varjit.tracer.interpreter import Interpreter

Maker = Callable[[Sequence[Any]], Any]
"""Makes one Python object from the values of the op's inputs."""


def host_call(interpreter: Interpreter, function: Any, args: Any, kwargs: Any) -> Any:
    emit = functools.partial(_emit, interpreter, function)
    return interpreter.using_plain([args, kwargs], emit, opening=False)


def _emit(interpreter: Interpreter, function: Any, args: Any, kwargs: Any) -> Any:
    context, aliases, label = interpreter.context, interpreter.aliases, library.name_of(function)
    expected = expect(interpreter, function, args, kwargs)
    outcome, packer = expected.outcome, _Packer(interpreter, label, expected)
    make_arguments = packer.maker((args, kwargs))
    _note_callbacks(interpreter, label, [function, *shallow([args, kwargs])])
    written = [array for array in dict.fromkeys(expected.written) if array.writeable]
    kept = [array for array in packer.arrays if expected.keeps and array.storage.origin is None]
    is_outermost = context.builder.block is context.builder.graph.body
    shared = [array for array in kept if is_outermost and array is array.storage.owner]
    storing = _StorePacker(
        interpreter, () if function is list.append else stores.pending(interpreter.outside)
    )
    call = _Call(
        function,
        list(packer.arrays.values()),
        make_arguments,
        outcome.flatten,
        [packer.position(array) for array in (*written, *shared)],
        None if expected.given_back is None else packer.position(expected.given_back),
        storing.finish(),
        len(packer.inputs),
    )
    declared = [*outcome.types, Type(BOOL), *(Type(array.dtype, array.extents) for array in written)]
    is_pure = expected.is_pure and not any(array.storage.origin for array in written)
    primitive = ops.HostCall(
        label, call, (*declared, *[Type(OBJECT)] * len(shared)), tuple(outcome.varying), is_pure
    )
    outputs = iter(context.builder.emit(primitive, [*packer.inputs, *storing.inputs]).outputs)
    value, fits = outcome.build(outputs), next(outputs)
    if outcome.may_differ or expected.given_back is not None:
        context.check(
            fits, TypeError, "a host call gave another type of result than was compiled for", rerun=True
        )
    for array in written:
        array.write(next(outputs))
    aliases.kept.update(array.storage for array in kept)
    aliases.objects.update(zip(shared, outputs))
    return value


def store_before_error(interpreter: Interpreter) -> None:
    """Make the pending stores here, on a path that goes on to fail."""
    storing = _StorePacker(interpreter, stores.pending(interpreter.outside))
    call = ops.HostCall("store", storing.finish(), before_error=True)
    interpreter.context.builder.emit(call, storing.inputs)


def _note_callbacks(interpreter: Interpreter, label: str, values: list[Any]) -> None:
    if found := [value for value in values if callbacks.is_users_code(value)]:
        if interpreter.outside.changed():
            raise Unsupported(f"{label} may read an attribute or global that was just set", "set it later")
        interpreter.outside.lent |= callbacks.possible_changes(found)


@dataclass(frozen=True, eq=False)
class _Call:
    """What runs in Python. It refers to no traced value, and so to no argument of the traced call."""

    function: Callable[..., Any]
    array_makers: list[Maker]
    make_arguments: Maker
    flatten: Callable[[Any], tuple[list[Any], bool]]
    returned: list[int]
    given_back: int | None
    """Those are positions among the arrays: of the op's last outputs, and of the one that is the result."""
    store: Callable[..., Any]
    own_inputs: int
    """How many of the inputs are for the arguments. The others are for `store`."""

    def __call__(self, *inputs: Any) -> list[Any]:
        arrays = [make(inputs) for make in self.array_makers]
        args, kwargs = self.make_arguments((*inputs, arrays))
        try:
            result = self.function(*args, **kwargs)
        except BaseException:
            self.store(*inputs[self.own_inputs :])
            raise
        outputs, fits = self.flatten(result)
        fits = fits and (self.given_back is None or result is arrays[self.given_back])
        return [*outputs, np.array(fits), *(arrays[position] for position in self.returned)]


class _Packer:
    """Collects a call's inputs. Each array is made once, and a maker finds those after the inputs."""

    def __init__(self, interpreter: Interpreter, label: str, expected: Expectation) -> None:
        self.interpreter, self.label, self.expected = interpreter, label, expected
        self.inputs: list[Var] = []
        self.arrays: dict[Array, Maker] = {}

    def _input(self, var: Var) -> Maker:
        self.inputs.append(var)
        return operator.itemgetter(len(self.inputs) - 1)

    def position(self, array: Array) -> int:
        return next(k for k, each in enumerate(self.arrays) if each is array)

    def maker(self, value: Any) -> Maker:
        match value:
            case Array():
                if value not in self.arrays:
                    self.arrays[value] = self._array(value)
                position = self.position(value)
                return lambda inputs: inputs[-1][position]
            case Scalar():
                number, kind = self._input(value.read()), value.type
                return lambda inputs: kind(number(inputs)[()])
            case Opaque():
                return self._input(value.var)
            case Choice():
                tag, makers = self._input(value.tag), {k: self.maker(value.pick(k)) for k in value.possible}
                return lambda inputs: makers[int(tag(inputs))](inputs)
            case Mirror() | Instance() if value.path is not None:
                return self._from_outside(value)
            case Closure() if value.path is not None:
                return self._input(self.interpreter.outside.object_input(value.path))
            case Instance():
                self._require_unchanging(value)
                kind, fields = value.type, self.maker(dict(value.fields))
                return lambda inputs: make_instance(kind, fields(inputs))
            case Run():
                make = buffered_lists.list_maker(self.interpreter, value)
                columns = [
                    self._input(var)
                    for var in (self.interpreter.context.index(value.length), *buffered_lists.filled(value))
                ]
                return lambda inputs: make(*(column(inputs) for column in columns))
            case list():
                self._require_unchanging(value)
                pieces = [(self.maker(item), isinstance(item, Run)) for item in value]
                return lambda inputs: [
                    x for make, is_run in pieces for x in (make(inputs) if is_run else [make(inputs)])
                ]
            case tuple() | dict() | slice():
                self._require_unchanging(value)
                makers = [self.maker(part) for part in parts(value)]
                model = like(value, [None] * len(makers))
                return lambda inputs: like(model, [make(inputs) for make in makers])
            case set():
                self._require_unchanging(value)
                return lambda inputs, items=frozenset(value): set(items)  # type: ignore[misc]
            case StandIn() | Method():
                raise Unsupported(
                    f"{self.label} is given a function or iterator that the compiled code made",
                    "define it outside the compiled function",
                )
        return lambda inputs: value

    def _array(self, array: Array) -> Maker:
        interpreter, storage = self.interpreter, array.storage
        if self.expected.keeps and array in interpreter.aliases.objects:
            return self._input(interpreter.aliases.objects[array])
        if self.expected.keeps and storage.origin is not None:
            if array is not storage.owner:
                raise Unsupported(f"{self.label} may keep a view of an argument", "give it a copy")
            return self._input(interpreter.outside.object_input(storage.origin))
        if memmaps.is_memmap(array):
            raise Unsupported(f"{self.label} of a memmap has no compiled form", memmaps.REMEDY)
        order = layout.kept_order(array)
        contents = self._input(array.read(IndexMap.transpose(array.extents, order)))
        back = inverse(order)
        if self.expected.borrows and not any(array is each for each in self.expected.written):
            return lambda inputs: contents(inputs).transpose(back)
        return lambda inputs: contents(inputs).transpose(back).copy(order="K")

    def _from_outside(self, value: Any) -> Maker:
        outside = self.interpreter.outside
        inside = [each for each in references([value]) if isinstance(each, (Mirror, Instance)) and each.path]
        if any(map(outside.is_changed, inside)):
            raise Unsupported(
                f"{self.label} is given an object that was just changed", "change it afterwards"
            )
        if self.expected.changes_objects:
            outside.lent.add(id(value.real))
        return self._input(outside.object_input(value.path))

    def _require_unchanging(self, container: Any) -> None:
        """The call gets a copy, which will do unless the original is read after the copy is changed."""
        may_change = self.expected.changes_objects and not isinstance(container, (tuple, slice))
        if may_change and any(container is each for each in references(self.interpreter.roots())):
            cause = f"{self.label} may change a list, dict or object that the function made"
            raise Unsupported(cause, "give it a copy")


class _StorePacker(_Packer):
    """Collects the inputs for stores. These outlive the call, so views stay views of what they view."""

    def __init__(self, interpreter: Interpreter, pending: Sequence[stores.Store]) -> None:
        super().__init__(interpreter, "a store", Expectation(result_types.always(None), keeps=True))
        self._make_stores = self.maker(list(pending))

    def finish(self) -> Callable[..., list[Any]]:
        """The function that makes the stores, given the values of the inputs."""
        array_makers, make_stores = list(self.arrays.values()), self._make_stores

        def store(*inputs: Any) -> list[Any]:
            for setter, target, key, value in make_stores((*inputs, [make(inputs) for make in array_makers])):
                stores.discard(target, key) if value is UNBOUND else setter(target, key, value)
            return []

        return store

    def maker(self, value: Any) -> Maker:
        if not isinstance(value, Array):
            return super().maker(value)
        storage = value.storage
        if value is not storage.owner:
            return self._view(value)
        if isinstance(storage, Reinterpreted):
            source, take = self.maker(storage.source.owner), storage.take
            return lambda inputs: take(source(inputs))
        own = super().maker(value)
        if (identity := self.interpreter.aliases.identities.get(value)) is None:
            return own
        tag, makers = self._input(identity.tag), [own, *map(self.maker, identity.alternatives[1:])]
        return lambda inputs: makers[int(tag(inputs))](inputs)

    def _view(self, array: Array) -> Maker:
        """A view is known by its shape, its first element's place in the base, and its neighbours'."""
        owner, writeable = array.storage.owner, array.writeable
        positions = np.eye(array.ndim + 1, array.ndim, -1, int).tolist()
        rows = [array.extents, *map(array.map.at, positions)]
        parts = self.maker((owner, owner.permutation, [tuple(map(from_size, row)) for row in rows]))

        def make(inputs: Sequence[Any]) -> np.ndarray:
            whole, order, (shape, first, *neighbours) = parts(inputs)
            base = whole.transpose(order)
            strides = [int(np.subtract(place, first) @ base.strides) for place in neighbours]
            start = base[(*(slice(index, None) for index in first), ...)]
            return np.lib.stride_tricks.as_strided(start, shape, strides, writeable=writeable)

        return make

    def _from_outside(self, value: Any) -> Maker:
        return self._input(self.interpreter.outside.object_input(value.path))


def make_instance(kind: type, fields: dict[str, Any]) -> Any:
    instance = kind() if kind is types.SimpleNamespace else object.__new__(kind)
    for name, value in fields.items():
        if value is not UNBOUND:
            object.__setattr__(instance, name, value)
    return instance
