"""`sort`, `argsort` and `lexsort`."""

from typing import Any

import numpy as np

from varjit.graph import ops
from varjit.tracer.context import current
from varjit.tracer.errors import NoLowering
from varjit.tracer.numpy_rules import call, layout, rule
from varjit.tracer.numpy_rules.composing import flattened, in_c_order, one_of, refuse, with_axis
from varjit.tracer.numpy_rules.conversion import as_array, as_axis, static
from varjit.tracer.numpy_rules.outputs import as_output
from varjit.tracer.numpy_rules.shapes.transposing import moveaxis
from varjit.tracer.objects import Value
from varjit.tracer.values import Array

_MOST_KEYS = 8
"""Each key is a sort of its own to compile."""


def _sorted(
    array: Array, axis: int, kind: Value, order: Value, stable: Value, positions: bool = False
) -> Array:
    one_of(order, "order", None)
    one_of(kind, "kind", None, "quicksort", "stable", "mergesort")
    refuse(ValueError("`kind` and `stable` can't both be given"), kind is not None and stable is not None)
    sort = ops.Sort(positions, bool(static(stable)) or kind in ("stable", "mergesort"))
    return moveaxis(Array.of(current().builder.apply(sort, moveaxis(array, axis, -1).read())), -1, axis)


@rule(np.sort)
def sort(
    a: Value, axis: Value = -1, kind: Value = None, order: Value = None, *, stable: Value = None
) -> Array:
    array = flattened(a) if axis is None else as_array(a)
    ordered = _sorted(array, as_axis(0 if axis is None else axis, array.ndim), kind, order, stable)
    return layout.copied(ordered, layout.kept_order(array))


@rule(np.ndarray.sort)
def sort_in_place(
    a: Any, axis: Value = -1, kind: Value = None, order: Value = None, *, stable: Value = None
) -> None:
    as_output(a)[...] = _sorted(a, as_axis(axis, a.ndim), kind, order, stable)


@rule(np.argsort, np.ndarray.argsort)
def argsort(
    a: Value, axis: Value = -1, kind: Value = None, order: Value = None, *, stable: Value = None
) -> Array:
    return in_c_order(_sorted(*with_axis(a, axis), kind, order, stable, positions=True))


@rule(np.lexsort)
def lexsort(keys: Any, axis: Value = -1) -> Array:
    if len(keys) > _MOST_KEYS:
        raise NoLowering(f"sorting by more than {_MOST_KEYS} keys has no compiled form")
    columns = [as_array(key) for key in keys]
    if not columns or not columns[0].ndim or any(key.extents != columns[0].extents for key in columns):
        raise NoLowering("keys must be arrays of one shape")
    order = argsort(columns[0], axis, stable=True)
    for key in columns[1:]:
        within = argsort(call(np.take_along_axis, key, order, axis), axis, stable=True)
        order = call(np.take_along_axis, order, within, axis)
    return in_c_order(order)
