"""What can be asked of an array or scalar: its shape and dtype, its parts, and its elements as Python's."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from varjit.graph import ops, sizes
from varjit.graph.core import BOOL, Var
from varjit.graph.index_map import IndexMap
from varjit.graph.ops.functions import DType
from varjit.tracer.context import current
from varjit.tracer.errors import NoLowering, Raises, Unsupported, as_the_function
from varjit.tracer.numpy_rules import broadcasting, call, layout, rule
from varjit.tracer.numpy_rules.conversion import (
    apply,
    as_array,
    as_axes,
    as_dtype,
    as_operand,
    dtype_of,
    extents_of,
    is_python_number,
    is_scalar,
    result_type,
)
from varjit.tracer.numpy_rules.indexing import getitem
from varjit.tracer.values import Array, Scalar, Storage, Traced, from_size, scalar, type_of

_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_MOST_LISTED = 256

rule(np.result_type)(result_type)


@rule(np.shape, np.ndarray.shape)
def _shape(a: Any) -> tuple[Any, ...]:
    return tuple(map(from_size, extents_of(as_operand(a))))


@rule(np.ndim, np.ndarray.ndim)
def _ndim(a: Any) -> int:
    return len(_shape(a))


@rule(np.size, np.ndarray.size)
def _size(a: Any, axis: Any = None) -> Any:
    extents = extents_of(as_operand(a))
    return from_size(sizes.product(layout.permuted(extents, as_axes(axis, len(extents)))))


@rule(len, np.ndarray.__len__)
def _length(value: Any, /) -> Any:
    if not isinstance(value, Traced):
        with as_the_function():
            return len(value)
    if not value.extents:
        raise Raises(TypeError("len() of unsized object"))
    return from_size(value.extents[0])


rule(np.ndarray.dtype)(dtype_of)
rule(np.ndarray.itemsize)(lambda a: a.dtype.itemsize)
rule(np.ndarray.nbytes)(lambda a: _size(a) * a.dtype.itemsize)
rule(np.ndarray.device)(lambda a: "cpu")
rule(np.iscomplexobj)(lambda x: dtype_of(as_operand(x)).kind == "c")
rule(np.isrealobj)(lambda x: dtype_of(as_operand(x)).kind != "c")
rule(np.isscalar)(lambda element: isinstance(element, Scalar) or np.isscalar(element))


def _about_memory(name: str, a: Any) -> None:
    """Not even a host call can answer these, since it may be lent a copy."""
    raise Unsupported(f"an array's .{name} is not known in compiled code", "read it outside the function")


for _name in ("base", "ctypes", "data", "flags"):
    rule(getattr(np.ndarray, _name))(functools.partial(_about_memory, _name))


class Reinterpreted(Storage):
    """Another storage's memory under another dtype, such as the real parts of complex numbers.

    It holds no var of its own: `convert` makes one from the source's, and `merge(old, new)` undoes that.
    `take` does to the source's ndarray what `convert` does to its var.
    """

    def __init__(
        self,
        source: Storage,
        take: Callable[[np.ndarray], np.ndarray],
        convert: Callable[[Var], Var],
        merge: Callable[[Var, Var], Var],
    ) -> None:
        self.source, self.take, self.convert, self.merge = source, take, convert, merge
        self.origin, self.serial = None, source.serial
        self.layout, self.strides = source.layout, source.strides
        self.owner = Array(self, source.owner.map)

    @property
    def memory(self) -> Storage:
        return self.source.memory

    @property
    def var(self) -> Var:  # type: ignore[override]
        return self.convert(self.source.var)

    def assign(self, var: Var) -> None:
        Array(self.source, IndexMap.identity(var.shape)).write(self.merge(self.source.var, var))


def _part(name: str, val: Any) -> Any:
    if is_python_number(val) and type_of(val) is not complex:
        kind = int if type_of(val) is bool else type_of(val)
        return call(kind, val) if name == "real" else kind(0)
    array = as_array(val)
    if array.dtype.kind != "c":
        part = array
        if name == "imag":
            part = call(np.zeros_like, array, order="A").through(IndexMap.identity(array.extents), False)
    else:

        def merge(old: Var, new: Var) -> Var:
            return apply(
                "complex", *(new if other == name else apply(other, old) for other in ("real", "imag"))
            )

        part = Array(
            Reinterpreted(array.storage, operator.attrgetter(name), functools.partial(apply, name), merge),
            array.map,
            array.writeable,
        )
    return scalar(part.read(), float if type_of(val) is complex else None) if is_scalar(val) else part


rule(np.real, np.ndarray.real)(functools.partial(_part, "real"))
rule(np.imag, np.ndarray.imag)(functools.partial(_part, "imag"))


@rule(np.ndarray.conj, np.ndarray.conjugate)
def _conjugate(a: Any, /) -> Any:
    if a.dtype.kind != "c":
        return a
    return scalar(apply("conjugate", a.read()), complex) if a.type is complex else call(np.conjugate, a)


def _bitcast(dtype: DType, var: Var) -> Var:
    return current().builder.apply(ops.Bitcast(dtype), var)


@rule(np.ndarray.view)
def _view(a: Any, /, dtype: Any = None, type: Any = None) -> Any:
    array = as_array(a)
    if inspect.isclass(dtype) and issubclass(dtype, np.ndarray):
        dtype, type = None, dtype
    if type not in (None, np.ndarray):
        raise NoLowering("a view as a subclass has no compiled form")
    new = array.dtype if dtype is None else as_dtype(dtype)
    storage = array.storage
    if new != array.dtype:
        if new.itemsize != array.dtype.itemsize or "c" in (new.kind, array.dtype.kind) or new == BOOL:
            raise Unsupported(f"a view of {array.dtype} as {new} cannot be compiled", "make the view outside")
        storage = Reinterpreted(
            storage,
            operator.methodcaller("view", new),
            functools.partial(_bitcast, new),
            lambda old, var: _bitcast(old.dtype, var),
        )
    view = Array(storage, array.map, array.writeable)
    return scalar(view.read()) if is_scalar(a) else view


class Flat(Array):
    """`array.flat`: a view that need not have strides, and whose slices are copies."""

    type = np.flatiter


@rule(np.ndarray.flat)
def _flat(a: Any, /) -> Flat:
    array = as_array(a)
    map = IndexMap.reshape(array.extents, (sizes.product(array.extents),))
    return Flat(array.storage, array.compose(map), array.writeable)


@rule(np.ndarray.item)
def _item(a: Any, /, *index: Any) -> Any:
    array = as_array(a)
    if not index:
        message = "can only convert an array of size 1 to a Python scalar"
        broadcasting.same_extent(sizes.product(array.extents), 1, message)
    key = index[0] if len(index) == 1 else index or 0
    element = getitem(array if isinstance(key, tuple) else _flat(array), key)
    if not is_scalar(element):
        raise Raises(ValueError("incorrect number of indices for array"))
    return call(_PYTHON_TYPES[array.dtype.kind], element)


@rule(np.ndarray.tolist)
def _tolist(a: Any, /) -> Any:
    size = sizes.product(extents_of(a))
    if not isinstance(size, int) or size > _MOST_LISTED:
        raise NoLowering("only a small array of fixed shape becomes a list in compiled code")
    return [_tolist(row) for row in a] if extents_of(a) else _item(a)
