"""Lists that a loop has appended to, whose items lie in buffers: their length, items and array.

Any other use of such a list needs its items one by one, and has the loop unrolled.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from varjit.graph.core import Var
from varjit.graph.index_map import IndexMap, axes
from varjit.graph.sizes import Size
from varjit.tracer.branches import branch
from varjit.tracer.context import current
from varjit.tracer.errors import Unsupported
from varjit.tracer.facts import Condition
from varjit.tracer.forms import (
    ArrayForm,
    BlendForm,
    ChoiceForm,
    Form,
    ListForm,
    RecordForm,
    Same,
    ScalarForm,
    Unpacking,
    row_map,
)
from varjit.tracer.hints import UNROLLED
from varjit.tracer.numpy_rules import call
from varjit.tracer.numpy_rules.conversion import as_axis, from_condition
from varjit.tracer.objects import Run, is_concrete, like
from varjit.tracer.values import Array, from_size, inverse

if TYPE_CHECKING:
    from varjit.tracer.interpreter import Interpreter


def _size(run: Run) -> Size:
    if not isinstance(run.length, Var):
        return run.length
    return current().bind(run.length, 0, run.buffers[0].var.shape[0] if run.buffers else None, "length")  # type: ignore[arg-type]


def length(items: list[Any]) -> Size:
    return sum(_size(item) if isinstance(item, Run) else 1 for item in items)


def unroll(interpreter: Interpreter, run: Run) -> NoReturn:
    cause = "a list that grows in a long loop is used as more than a stack of arrays"
    interpreter.hints.retry(
        run.site, Unsupported(cause, "make an array of it first", current().source), UNROLLED
    )


def require_none(interpreter: Interpreter, items: list[Any]) -> list[Any]:
    for item in items:
        if isinstance(item, Run):
            unroll(interpreter, item)
    return items


def item_at(interpreter: Interpreter, items: list[Any], index: Size) -> Any:
    context, total = interpreter.context, length(items)

    def choose(condition: Size, then: Any, otherwise: Any) -> Any:
        return branch(
            interpreter,
            interpreter.truth(from_condition(Condition(condition))),
            then,
            otherwise,
            interpreter.site,
        )

    def among(rest: list[Any], position: Size) -> Any:
        """Looks from the end, where the latest items are."""
        *earlier, last = rest
        start = length(earlier)
        take = (
            (lambda: _from_run(interpreter, last, position - start))
            if isinstance(last, Run)
            else lambda: last
        )
        return choose(position - start, take, lambda: among(earlier, position)) if earlier else take()

    for inside in (total - 1 - index, total + index):
        context.check(Condition(inside), IndexError, "list index out of range")
    if (
        isinstance(index, int)
        and index >= 0
        and not any(isinstance(item, Run) for item in items[: index + 1])
    ):
        return items[index]
    return choose(index, lambda: among(items, index), lambda: among(items, index + total))


def _from_run(interpreter: Interpreter, run: Run, position: Size) -> Any:
    rows = [current().builder.view(buffer.var, row_map(buffer.var, position)) for buffer in run.buffers]
    unpacking = Unpacking(interpreter, rows, run.site)
    value = run.form.unpack(unpacking)
    for column, storage in unpacking.storages.items():
        interpreter.aliases.join(storage, run.buffers[column], run.site)
    return value


def filled(run: Run) -> list[Var]:
    """The part of each buffer that holds items."""
    shapes = [(_size(run), *buffer.var.shape[1:]) for buffer in run.buffers]
    return [
        current().builder.view(b.var, IndexMap(shape, axes(shape))) for b, shape in zip(run.buffers, shapes)
    ]


def as_array(interpreter: Interpreter, items: list[Any]) -> Array:
    """`np.array(items)`."""
    # An empty list has a dtype and shape of its own, so that case is left to NumPy.
    holds = Condition(length(items) - 1)
    interpreter.context.check(holds, ValueError, "need at least one item to make an array of", rerun=True)
    pieces = [
        _run_array(interpreter, item) if isinstance(item, Run) else interpreter.call(np.array, [[item]])
        for item in items
    ]
    return pieces[0] if len(pieces) == 1 else call(np.concatenate, pieces)


def _run_array(interpreter: Interpreter, run: Run) -> Array:
    columns = iter(filled(run))

    def array(form: Form) -> Array:
        match form:
            case ScalarForm():
                return Array.of(next(columns))
            case BlendForm(wide, narrow) if np.dtype(wide) == np.dtype(narrow):
                return Array.of([next(columns), next(columns)][1])
            case ArrayForm(order=order, origins=origins):
                contents, *_ = (next(columns) for _ in range(1 + bool(origins)))
                return call(np.ascontiguousarray, Array.of(contents, (0, *(axis + 1 for axis in order))))
            case RecordForm(kind, (), inner) if issubclass(kind, tuple):
                return call(np.stack, [array(each) for each in inner], axis=1)
            case ListForm(inner, None):
                return call(np.stack, [array(each) for each in inner], axis=1)
            case Same(value):
                one = interpreter.call(np.array, [value])
                return call(np.broadcast_to, one, (from_size(_size(run)), *one.shape))
        unroll(interpreter, run)

    return array(run.form)


def joined(interpreter: Interpreter, function: Any, items: list[Any], axis: Any = 0, **options: Any) -> Any:
    """What one of `JOINS` gives for the list."""
    stacked = as_array(interpreter, items)
    rank = stacked.ndim - 1
    if options or axis is None:
        unroll(interpreter, next(item for item in items if isinstance(item, Run)))
    if function is np.vstack and rank < 2:
        return stacked if rank else stacked[:, None]
    if function is np.hstack and rank < 2:
        return stacked.ravel()
    if function is np.column_stack and rank < 2:
        return stacked.T.copy() if rank else stacked[None, :]
    axis = 1 if function in (np.hstack, np.column_stack) else as_axis(axis, rank + (function is np.stack))
    if axis:
        stacked = stacked.transpose(*range(1, axis + 1), 0, *range(axis + 1, rank + 1)).copy()
    if function is np.stack:
        return stacked
    shape = stacked.shape
    return stacked.reshape(*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])


JOINS = (np.stack, np.concatenate, np.vstack, np.hstack, np.column_stack)


def list_maker(interpreter: Interpreter, run: Run) -> Any:
    """A function from the length and the filled buffers to the items, for use when the program runs."""

    def maker(form: Form) -> Any:
        match form:
            case Same(value) if is_concrete(value):
                return lambda row: value
            case ScalarForm(kind):
                return lambda row: kind(next(row))
            case BlendForm(wide, narrow):
                return lambda row: (narrow if next(row) else wide)(next(row))
            case ArrayForm(order=order, origins=origins):
                return lambda row: [np.array(next(row)).transpose(inverse(order)), origins and next(row)][0]
            case RecordForm(kind, keys, inner, False):
                model, makers = (
                    dict.fromkeys(keys) if kind is dict else tuple.__new__(kind),
                    [*map(maker, inner)],
                )
                return lambda row: like(model, [make(row) for make in makers])
            case ListForm(inner, None):
                makers = [*map(maker, inner)]
                return lambda row: [make(row) for make in makers]
            case ChoiceForm(inner):
                makers = [*map(maker, inner)]
                return lambda row: (lambda tag: [make(row) for make in makers][tag])(next(row))
        unroll(interpreter, run)

    make = maker(run.form)
    return lambda count, *columns: [make(column[k] for column in columns) for k in range(count)]
