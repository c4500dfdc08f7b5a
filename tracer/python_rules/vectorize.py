"""`np.vectorize` as a compiled loop. As in NumPy, the function gets Python numbers, in memory order."""

from __future__ import annotations

from typing import Any

import numpy as np

from varjit.tracer.errors import NoLowering, Unsupported, as_the_function
from varjit.tracer.interpreter import Interpreter
from varjit.tracer.numpy_rules import layout
from varjit.tracer.numpy_rules.composing import flattened, reshaped
from varjit.tracer.numpy_rules.conversion import as_array
from varjit.tracer.numpy_rules.shapes.reshaping import broadcast_arrays
from varjit.tracer.objects import Partial, Value, call_vectorized
from varjit.tracer.python_rules.table import stands_for
from varjit.tracer.values import Array


def _map(function: Any, otypes: Any, columns: Any) -> Any:
    """Traced like a user's function."""
    count = len(columns[0])
    if otypes is None:
        if count == 0:
            raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
        probe = function(*[column[0] for column in columns])
        otypes = [np.asarray(item).dtype for item in (probe if isinstance(probe, tuple) else (probe,))]
    results = [np.empty(count, dtype) for dtype in otypes]
    for k in range(count):
        value = function(*[column[k].item() for column in columns])
        for result, item in zip(results, value if len(results) > 1 else (value,), strict=True):
            result[k] = item
    return results


@stands_for(np.vectorize)
def _vectorize(interpreter: Interpreter, pyfunc: Value, otypes: Value = None) -> Value:
    with as_the_function():
        checked = np.vectorize(len, interpreter.plain(otypes))
    return Partial(call_vectorized, (pyfunc, checked.otypes and tuple(map(np.dtype, checked.otypes))))


@stands_for(call_vectorized)
def _call(
    interpreter: Interpreter, function: Value, otypes: Value, /, *given: Value, **kwargs: Value
) -> Value:
    if kwargs or not given:
        raise Unsupported("a vectorized function needs positional arguments, and only those")
    arrays = broadcast_arrays(*(as_array(interpreter.plain(value)) for value in given))
    order = layout.iteration_order(arrays, arrays[0].ndim)
    columns = tuple(flattened(layout.transposed(array, order)) for array in arrays)
    shape = layout.permuted(arrays[0].extents, order)

    def shaped(flat: list[Array]) -> Value:
        results = tuple(Array.of(reshaped(result, shape).read(), order) for result in flat)
        return results[0] if len(results) == 1 else results

    try:
        return interpreter.using_plain([interpreter.call(_map, (function, otypes, columns), {})], shaped)
    except NoLowering as refusal:
        if otypes is not None:
            raise
        cause = f"the dtype of a vectorized function's result is not known ({refusal.cause})"
        raise Unsupported(cause, "give np.vectorize its otypes") from None
