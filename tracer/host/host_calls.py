"""Calls that Python makes in their place in the program.

The op's inputs are the vars of the arguments, from which Python objects are made again when it runs. Its
outputs are the result, then the new contents of the arrays that the call may write.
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
from varjit.tracer import library
from varjit.tracer.errors import Unsupported
from varjit.tracer.host import callbacks
from varjit.tracer.host.rehearsal import Expectation, expect
from varjit.tracer.numpy_rules import layout
from varjit.tracer.objects import (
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
from varjit.tracer.regions import buffered_lists
from varjit.tracer.values import Array, Method, Scalar, inverse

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
    call = _Call(
        function,
        list(packer.arrays.values()),
        make_arguments,
        outcome.flatten,
        [packer.position(array) for array in (*written, *shared)],
    )
    declared = [*outcome.types, Type(BOOL), *(Type(array.dtype, array.extents) for array in written)]
    is_pure = expected.is_pure and not any(array.storage.origin for array in written)
    primitive = ops.HostCall(
        label, call, (*declared, *[Type(OBJECT)] * len(shared)), tuple(outcome.varying), is_pure
    )
    outputs = iter(context.builder.emit(primitive, packer.inputs).outputs)
    value, fits = outcome.build(outputs), next(outputs)
    if outcome.may_differ:
        context.check(
            fits, TypeError, "a host call gave another type of result than was compiled for", rerun=True
        )
    for array in written:
        array.write(next(outputs))
    aliases.kept.update(array.storage for array in kept)
    aliases.objects.update(zip(shared, outputs))
    return value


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

    def __call__(self, *inputs: Any) -> list[Any]:
        arrays = [make(inputs) for make in self.array_makers]
        args, kwargs = self.make_arguments((*inputs, arrays))
        outputs, fits = self.flatten(self.function(*args, **kwargs))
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
        order = layout.kept_order(array)
        contents = self._input(array.read(IndexMap.transpose(array.extents, order)))
        back = inverse(order)
        if self.expected.keeps and array in interpreter.aliases.objects:
            return self._input(interpreter.aliases.objects[array])
        if self.expected.keeps and storage.origin is not None:
            if array is not storage.owner:
                raise Unsupported(f"{self.label} may keep a view of an argument", "give it a copy")
            return self._input(interpreter.outside.object_input(storage.origin))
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


def make_instance(kind: type, fields: dict[str, Any]) -> Any:
    instance = kind() if kind is types.SimpleNamespace else object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance
