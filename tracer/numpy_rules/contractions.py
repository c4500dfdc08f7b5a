"""Products beyond `@`. A contraction becomes a matrix product if both sides keep an axis, or else a sum."""

import functools
import itertools
import math
import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from varjit.graph import sizes
from varjit.graph.index_map import IndexMap, axes
from varjit.graph.sizes import Shape, Size
from varjit.tracer.context import current
from varjit.tracer.errors import NoLowering, as_the_function
from varjit.tracer.facts import Condition
from varjit.tracer.numpy_rules import call, layout, rule
from varjit.tracer.numpy_rules.broadcasting import same_extent
from varjit.tracer.numpy_rules.composing import (
    at_least,
    cast,
    flattened,
    in_c_order,
    listed_axes,
    refuse,
    require,
    reshaped,
)
from varjit.tracer.numpy_rules.conversion import as_array, as_dtype, result_type, static
from varjit.tracer.numpy_rules.ufuncs import check_casting, deliver
from varjit.tracer.numpy_rules.views import diagonal, moveaxis
from varjit.tracer.values import Array


@rule(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Array:
    return np.multiply(flattened(a)[:, None], flattened(b), out=out)


@rule(np.linalg.outer)
def outer_of_vectors(x1: Any, x2: Any, /) -> Array:
    refuse(
        ValueError("Input arrays must be one-dimensional"), (as_array(x1).ndim, as_array(x2).ndim) != (1, 1)
    )
    return outer(x1, x2)


@rule(np.kron)
def kron(a: Any, b: Any) -> Any:
    ndim = max(as_array(a).ndim, as_array(b).ndim)
    left, right = at_least(a, ndim), at_least(b, ndim)
    if not as_array(b).ndim:
        return left * right
    blocks = left[(slice(None), None) * ndim] * right[(None, slice(None)) * ndim]
    return blocks.reshape([m * n for m, n in zip(left.shape, right.shape)])


@rule(np.cross)
def cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    left, right = moveaxis(a, axisa, -1), moveaxis(b, axisb, -1)
    if left.shape[-1] == 2 or right.shape[-1] == 2:
        raise NoLowering("NumPy warns about the cross product of 2-D vectors")
    for side in (left, right):
        require(side.shape[-1] == 3, ValueError, "incompatible dimensions for cross product")
    u, v = ([side[..., k] for k in range(3)] for side in (left, right))
    parts = [u[j] * v[k] - u[k] * v[j] for j, k in ((1, 2), (2, 0), (0, 1))]
    vectors = in_c_order(call(np.stack, parts, axis=-1))
    return vectors if static(axisc) == -1 else moveaxis(vectors, -1, axisc)


@rule(np.linalg.cross)
def cross_in_space(x1: Any, x2: Any, /, *, axis: Any = -1) -> Array:
    return cross(x1, x2, axis=axis)


@rule(np.trace)
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None) -> Any:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)


@rule(np.linalg.trace)
def last_trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


@rule(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    left = flattened(a)
    return np.dot(left.conj() if left.dtype.kind == "c" else left, flattened(b))


@rule(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    left, right = as_array(a), as_array(b)
    if not left.ndim or not right.ndim:
        return np.dot(left, right)
    products = tensordot(left, right, (-1, -1))
    return products if products.ndim else products[()]


@rule(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    left, right, axes = as_array(a), as_array(b), static(axes)
    mine, theirs = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    with as_the_function():  # An axis that does not exist is an IndexError here.
        mine = listed_axes([range(left.ndim)[k] for k in np.ravel(mine)], left.ndim)
        theirs = listed_axes([range(right.ndim)[k] for k in np.ravel(theirs)], right.ndim)
    refuse(ValueError("shape-mismatch for sum"), len(mine) != len(theirs))
    summed = sizes.product(
        same_extent(left.extents[j], right.extents[k], "shape-mismatch for sum") for j, k in zip(mine, theirs)
    )
    left, right = moveaxis(left, mine, range(-len(mine), 0)), moveaxis(right, theirs, range(len(theirs)))
    rows, columns = left.extents[: left.ndim - len(mine)], right.extents[len(theirs) :]
    matrices = (
        reshaped(left, (sizes.product(rows), summed)),
        reshaped(right, (summed, sizes.product(columns))),
    )
    return reshaped(np.dot(*matrices), rows + columns)


class _Term(NamedTuple):
    """An operand of `einsum` with a label for each axis. The axes of an ellipsis have digits as labels."""

    array: Array
    labels: str


def _subscripts(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts as text, also where they were given as lists of numbers."""
    if isinstance(operands[0], str):
        return operands[0].replace(" ", ""), operands[1:]
    letters = string.ascii_uppercase + string.ascii_lowercase

    def spelled(numbers: Any) -> str:
        if not all(number is ... or number in range(len(letters)) for number in static(list(numbers))):
            raise NoLowering("a subscript is out of range")
        return "".join("..." if number is ... else letters[number] for number in numbers)

    text = ",".join(map(spelled, operands[1::2]))
    return (
        (f"{text}->{spelled(operands[-1])}", operands[:-1:2]) if len(operands) % 2 else (text, operands[::2])
    )


def _parse(text: str, arrays: Sequence[Array]) -> tuple[list[_Term], str]:
    inputs, arrow, output = text.partition("->")
    words = inputs.split(",")
    is_valid = all(re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", word) for word in (*words, output))
    refuse(ValueError("invalid subscripts for einsum"), not is_valid or len(words) != len(arrays))
    terms = []
    for word, array in zip(words, arrays):
        spare = array.ndim - len(word.replace("...", ""))
        refuse(ValueError("subscripts do not fit an operand"), spare < 0 or (spare > 0 and "..." not in word))
        if spare > len(string.digits):
            raise NoLowering("an ellipsis stands for too many axes")
        terms.append(_Term(array, word.replace("...", string.digits[len(string.digits) - spare :])))
    used = "".join(term.labels for term in terms)
    ellipsis = "".join(sorted(set(used) & set(string.digits)))
    if not arrow:
        output = "..." + "".join(
            sorted(label for label in used if label.isalpha() and used.count(label) == 1)
        )
    output = output.replace("...", ellipsis)
    is_valid = len(set(output)) == len(output) and set(ellipsis) <= set(output) <= set(used)
    refuse(ValueError("the output's subscripts must be distinct, and those of the operands"), not is_valid)
    return terms, output


def _seen_as(term: _Term, labels: str, extents: dict[str, Size]) -> Array:
    """A view with one axis for each of these labels, of length 1 where the term does not vary along it."""
    varies = {label for label, extent in zip(term.labels, term.array.extents) if extent != 1}
    shape = tuple(extents[label] if label in varies else 1 for label in labels)
    position = dict(zip(labels, axes(shape)))
    return term.array.through(IndexMap(shape, tuple(position.get(label, 0) for label in term.labels)))


def _extents(terms: Sequence[_Term]) -> dict[str, Size]:
    extents: dict[str, Size] = {}
    for array, labels in terms:
        for label, extent in zip(labels, array.extents):
            same_extent(extent, array.extents[labels.index(label)], "a diagonal needs axes of one length")
            known = extents.get(label, 1)
            if 1 not in (known, extent) and not current().facts.ensure_equal(known, extent):
                if not all(current().facts.decide(Condition(n - 1, "!=")) for n in (known, extent)):
                    raise NoLowering("whether an axis of einsum broadcasts depends on the data")
                same_extent(known, extent, "operands could not be broadcast together: lengths {0} and {1}")
            extents[label] = extent if known == 1 else known
    return extents


def _summed_down(term: _Term, kept: str, extents: dict[str, Size]) -> _Term:
    """A term with no repeated label, no broadcast axis, and no label but those that are needed later."""
    labels = "".join(dict.fromkeys(label for label, n in zip(term.labels, term.array.extents) if n != 1))
    array = _seen_as(term, labels, extents)
    gone = tuple(k for k, label in enumerate(labels) if label not in kept)
    array = as_array(array.sum(gone, array.dtype)) if gone else array
    return _Term(array, "".join(label for label in labels if label in kept))


def _contracted(left: _Term, right: _Term, kept: str, extents: dict[str, Size]) -> _Term:
    left, right = (_summed_down(term, term.labels, extents) for term in (left, right))
    left, right = (
        _summed_down(left, kept + right.labels, extents),
        _summed_down(right, kept + left.labels, extents),
    )
    batch = "".join(label for label in left.labels if label in right.labels and label in kept)
    summed = "".join(label for label in left.labels if label not in kept)
    rows = "".join(label for label in left.labels if label not in right.labels)
    columns = "".join(label for label in right.labels if label not in left.labels)
    if not (summed and rows and columns):
        labels = "".join(dict.fromkeys(max(left.labels, right.labels, key=len) + left.labels + right.labels))
        products = as_array(_seen_as(left, labels, extents) * _seen_as(right, labels, extents))
        return _summed_down(_Term(products, labels), kept, extents)

    def shape(labels: str) -> Shape:
        return tuple(extents[label] for label in labels)

    def matrices(term: _Term, *sides: str) -> Array:
        grouped = (*shape(batch), *(sizes.product(shape(side)) for side in sides))
        return reshaped(_seen_as(term, batch + "".join(sides), extents), grouped)

    labels = batch + rows + columns
    return _Term(
        reshaped(matrices(left, rows, summed) @ matrices(right, summed, columns), shape(labels)), labels
    )


def _contracted_all(terms: list[_Term], output: str, extents: dict[str, Size]) -> _Term:
    """Pair by pair, always the pair that takes the least arithmetic."""

    def work(pair: tuple[int, int]) -> int:
        labels = set(terms[pair[0]].labels + terms[pair[1]].labels)
        return math.prod(current().facts.estimate(extents[label]) for label in labels)

    while len(terms) > 1:
        first, second = min(itertools.combinations(range(len(terms)), 2), key=work)
        others = [term for k, term in enumerate(terms) if k not in (first, second)]
        kept = output + "".join(term.labels for term in others)
        terms = [_contracted(terms[first], terms[second], kept, extents), *others]
    return _summed_down(terms[0], output, extents)


@rule(np.einsum)
def einsum(*operands: Any, out: Any = None, dtype: Any = None, optimize: Any = False) -> Any:
    refuse(ValueError("einsum needs subscripts and an operand"), len(operands) < 2)
    text, values = _subscripts(operands)
    terms, output = _parse(text, [as_array(value) for value in values])
    extents = _extents(terms)
    if len(terms) == 1 and set(output) == set(extents) and out is None and dtype is None:
        view = _seen_as(terms[0], output, extents)
        return view if output else view[()]
    every = output + "".join(sorted(set(extents) - set(output)))
    walk = layout.iteration_order([_seen_as(term, every, extents) for term in terms], len(every))
    involved = [array for array in (*(term.array for term in terms), out) if array is not None]
    dtype = result_type(*involved) if dtype is None else as_dtype(dtype)
    for term in terms:
        check_casting(term.array.dtype, dtype, "safe")
    total = _contracted_all([_Term(cast(array, dtype), labels) for array, labels in terms], output, extents)
    value = layout.copied(_seen_as(total, output, extents), [axis for axis in walk if axis < len(output)])
    return deliver(value if output else value[()], out, "safe")


@rule(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    factors = [as_array(factor) for factor in arrays]
    refuse(ValueError("Expecting at least two arrays."), len(factors) < 2)
    first, *middle, last = factors
    if any(factor.ndim != 2 for factor in middle) or not {first.ndim, last.ndim} <= {1, 2}:
        raise NoLowering("multi_dot needs matrices, with vectors only at the ends")
    estimate = current().facts.estimate
    sides = [estimate(first.extents[0]) if first.ndim == 2 else 1]
    sides += [estimate(factor.extents[0]) for factor in factors[1:]]
    sides += [estimate(last.extents[1]) if last.ndim == 2 else 1]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The least arithmetic for a run of factors, and where to cut it."""
        costs = (
            (cheapest(start, cut)[0] + cheapest(cut, stop)[0] + sides[start] * sides[cut] * sides[stop], cut)
            for cut in range(start + 1, stop)
        )
        return min(costs, default=(0, start))

    def product(start: int, stop: int) -> Any:
        cut = cheapest(start, stop)[1]
        return factors[start] if cut == start else np.dot(product(start, cut), product(cut, stop))

    return product(0, len(factors))


@rule(np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Any:
    return call(np.matmul, x1, x2)


@rule(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    return call(np.vecdot, moveaxis(x1, axis, -1), moveaxis(x2, axis, -1))
