"""`apply_along_axis`, as a loop over rows."""

from typing import Any

import numpy as np

from varjit.graph import sizes
from varjit.graph.index_map import IndexMap, axes, unflatten
from varjit.tracer.context import current
from varjit.tracer.numpy_rules import rule
from varjit.tracer.numpy_rules.composing import need_elements, reshaped
from varjit.tracer.numpy_rules.conversion import as_array, as_axis
from varjit.tracer.numpy_rules.shapes.transposing import moveaxis
from varjit.tracer.objects import Value
from varjit.tracer.values import Array


def _each_row(function: Any, rows: Any, args: Any, kwargs: Any) -> Any:
    """Traced like a user's function, so that its loop stays one."""
    first = np.asarray(function(rows[0], *args, **kwargs))
    results = np.empty((len(rows), *first.shape), first.dtype)
    results[0] = first
    for k in range(1, len(rows)):
        results[k] = function(rows[k], *args, **kwargs)
    return results


@rule(np.apply_along_axis)
def apply_along_axis(func1d: Value, axis: Value, arr: Value, *args: Value, **kwargs: Value) -> Array:
    array = as_array(arr)
    axis = as_axis(axis, array.ndim)
    *batch, length = (moved := moveaxis(array, axis, -1)).extents
    need_elements(sizes.product(batch), "apply_along_axis")
    # The function may write to its row, so the rows are a view.
    row, place = axes(shape := (sizes.product(batch), length))
    rows = moved.through(IndexMap(shape, (*unflatten(row, tuple(batch)), place)))
    results = current().supervisor.call_function(_each_row, func1d, rows, args, kwargs)
    results = reshaped(results, (*batch, *results.extents[1:]))
    added = range(len(batch), results.ndim)
    return moveaxis(results, added, range(axis, axis + len(added)))
