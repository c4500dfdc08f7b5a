"""Calls that Python makes in their place in the program.

The op's inputs are the vars of the arguments, from which Python objects are made again when it runs. Its
outputs are the result, then the new contents of the arrays that the call may write. A call that
raises first makes the stores that the function has made so far, whose values are further inputs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from varjit.graph import ops
from varjit.graph.core import BOOL, OBJECT, Type, Var
from varjit.tracer import library
from varjit.tracer.errors import Unsupported
from varjit.tracer.host import callbacks
from varjit.tracer.host.arguments import Maker, Packer, StorePacker
from varjit.tracer.host.rehearsal import expect
from varjit.tracer.objects import (
    references,
    shallow,
)
from varjit.tracer.outside import stores
from varjit.tracer.values import Array

if TYPE_CHECKING:
    from varjit.tracer.interpreter import Interpreter


def host_call(interpreter: Interpreter, function: Any, args: Any, kwargs: Any) -> Any:
    trace = functools.partial(_trace, interpreter, function)
    return interpreter.using_plain([args, kwargs], trace, opening=False)


def _trace(interpreter: Interpreter, function: Any, args: Any, kwargs: Any) -> Any:
    context, aliases, label = interpreter.context, interpreter.aliases, library.name_of(function)
    expected = expect(interpreter, function, args, kwargs)
    result_type, packer = expected.result_type, Packer(interpreter, label, expected)
    make_arguments = packer.maker((args, kwargs))
    _note_callbacks(interpreter, label, [function, *shallow([args, kwargs])])
    written = packer.written()
    kept = [array for array in packer.arrays if expected.keeps and array.storage.origin is None]
    is_outermost = context.builder.block is context.builder.graph.body
    shared = [array for array in kept if is_outermost and array is array.storage.owner]
    call = _Call(
        function,
        list(packer.arrays.values()),
        make_arguments,
        result_type.flatten,
        [packer.position(array) for array in (*written, *shared)],
        packer.position(expected.given_back) if expected.given_back in packer.arrays else None,
    )
    declared = [*result_type.types, Type(BOOL), *(Type(array.dtype, array.extents) for array in written)]
    is_pure = expected.is_pure and not any(array.storage.origin for array in written)
    primitive = ops.HostCall(
        label, call, (*declared, *[Type(OBJECT)] * len(shared)), tuple(result_type.varying), is_pure
    )
    outputs = iter(emit(interpreter, primitive, packer.inputs, may_raise=function is not list.append))
    value, fits = result_type.build(outputs), next(outputs)
    if result_type.may_differ or expected.given_back is not None:
        context.check(
            fits, TypeError, "a host call gave another type of result than was compiled for", rerun=True
        )
    for array in written:
        array.write(next(outputs))
    aliases.kept.update(array.storage for array in kept)
    aliases.objects.update(zip(shared, outputs))
    return value


def emit(
    interpreter: Interpreter, call: ops.HostCall, inputs: Sequence[Var], may_raise: bool = True
) -> tuple[Var, ...]:
    """Emit a call so that it makes the pending stores if it raises."""
    if may_raise and (pending := stores.pending(interpreter.outside)):
        storing = StorePacker(interpreter, pending)
        function, store, count = call.function, storing.finish(), len(inputs)

        def run(*values: Any) -> Sequence[Any]:
            try:
                return function(*values[:count])
            except BaseException:
                store(*values[count:])
                raise

        call, inputs = replace(call, function=run), [*inputs, *storing.inputs]
    return interpreter.context.builder.emit(call, inputs).outputs


def store_before_error(interpreter: Interpreter) -> None:
    """Make the pending stores here, on a path that goes on to fail."""
    storing = StorePacker(interpreter, stores.pending(interpreter.outside))
    call = ops.HostCall("store", storing.finish(), before_error=True)
    interpreter.context.builder.emit(call, storing.inputs)


def _note_callbacks(interpreter: Interpreter, label: str, values: list[Any]) -> None:
    if found := [value for value in values if callbacks.is_users_code(value)]:
        if interpreter.outside.changed():
            raise Unsupported(f"{label} may read an attribute or global that was just set", "set it later")
        outside = interpreter.outside
        outside.lent |= callbacks.possible_changes(found)
        at_risk = {storage for storage, (_, real) in outside.arrays.items() if id(real) in outside.lent}
        held = references(interpreter.roots()) if at_risk else ()
        if any(isinstance(each, Array) and each.storage.memory in at_risk for each in held):
            cause = f"{label} may write, under another name, to an array that the function holds"
            raise Unsupported(cause, "have the call return what it would write")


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

    def __call__(self, *inputs: Any) -> list[Any]:
        arrays = [make(inputs) for make in self.array_makers]
        args, kwargs = self.make_arguments((*inputs, arrays))
        result = self.function(*args, **kwargs)
        outputs, fits = self.flatten(result)
        fits = fits and (self.given_back is None or result is arrays[self.given_back])
        return [*outputs, np.array(fits), *(arrays[position] for position in self.returned)]
