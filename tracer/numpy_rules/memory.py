"""Strides, and views made from them.

They are known for an array whose memory is one contiguous block, since its map then says where each element
lies. Anything else is left to Python: a host call may be lent a copy, so it cannot answer either.
"""

from typing import Any

import numpy as np

from varjit.graph import sizes
from varjit.graph.core import Layout
from varjit.graph.index_map import IndexMap, axes, row_major_strides, unflatten
from varjit.graph.sizes import Shape, Size
from varjit.tracer.context import current
from varjit.tracer.errors import Unsupported
from varjit.tracer.numpy_rules import layout, rule
from varjit.tracer.numpy_rules.conversion import as_shape, as_sizes, static
from varjit.tracer.values import Array, Storage, from_size


def _unknown(what: str) -> Unsupported:
    return Unsupported(f"{what} cannot be compiled here", "do it outside the function")


def _placement(array: Any, what: str) -> tuple[Shape, Size]:
    """Strides and offset in elements."""
    if type(array) is Array and type(array.storage) is Storage and array.storage.layout is Layout.CONTIGUOUS:
        found = array.map.strides(row_major_strides(array.storage.var.shape))
        if found is not None:
            return found
    raise _unknown(what)


def _steps_along_every_axis(array: Array) -> bool:
    """NumPy's stride along a shorter axis depends on how the array was made."""
    return all(current().facts.ensure(extent - 2) for extent in array.extents)


@rule(np.ndarray.strides)
def strides(a: Any, /) -> tuple[Any, ...]:
    steps, _ = _placement(a, "reading an array's strides")
    if not _steps_along_every_axis(a):
        raise _unknown("reading the stride of an axis with less than two elements")
    return tuple(from_size(step * a.dtype.itemsize) for step in steps)


@rule(np.isfortran)
def isfortran(a: Any) -> bool:
    if type(a) is not Array:
        raise _unknown("isfortran of anything but an array")
    return layout.is_contiguous(a, "F") and not layout.is_contiguous(a)


@rule(np.lib.stride_tricks.as_strided)
def as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: Any = False, writeable: Any = True
) -> Array:
    facts, (steps, offset) = current().facts, _placement(x, "as_strided")
    extents = x.extents if shape is None else as_shape(shape)
    if strides is not None:
        given = as_sizes(strides)
        if len(given) != len(extents) or not all(facts.ensure(-(step % x.dtype.itemsize)) for step in given):
            raise _unknown("as_strided with strides that are not whole elements")
        steps = tuple(step // x.dtype.itemsize for step in given)
    elif shape is not None:
        raise _unknown("as_strided with a shape and no strides")
    base = x.storage.var.shape
    reaches = [step * (extent - 1) for step, extent in zip(steps, extents)]
    first = offset + sum(facts.minimum(reach, 0) for reach in reaches)
    last = offset + sum(facts.maximum(reach, 0) for reach in reaches)
    if not (facts.ensure(first) and facts.ensure(sizes.product(base) - 1 - last)):
        raise _unknown("as_strided that may reach outside its array")
    flat = offset + sum(step * position for step, position in zip(steps, axes(extents)))
    return Array(x.storage, IndexMap(extents, unflatten(flat, base)), x.writeable and bool(static(writeable)))
