"""What every view, gather and scatter means: which element of a base each position stands for.

`x.T[1:]` for `x` of shape (3, 4) is `IndexMap(shape=(3, 3), indices=(i1, i0 + 1))`, where `i0` and
`i1` are the axes of the view. Broadcasting drops an axis, `roll` is a remainder, edge padding a clamp.
A gather also uses `lookup(k)`, the element at the same position of the op's k-th index array.

A map must stay inside its base. Whoever builds one proves that or emits a check first.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from varjit.graph import sizes
from varjit.graph.sizes import Placeholder, Shape, Size, Symbol


@functools.lru_cache(maxsize=1 << 12)
def axes(shape: Shape) -> Shape:
    """The position along each axis of `shape`. An axis of length 1 has only position 0."""
    return tuple(0 if extent == 1 else Placeholder(f"i{k}", extent) for k, extent in enumerate(shape))


def lookup(position: int) -> Symbol:
    return Placeholder(f"lookup{position}", None)


def flatten(indices: Sequence[Size], shape: Shape) -> Size:
    """The row-major position of an element."""
    flat: Size = 0
    for index, extent in zip(indices, shape, strict=True):
        flat = flat * extent + index
    return flat


def unflatten(flat: Size, shape: Shape) -> Shape:
    above = [flat // sizes.product(shape[k + 1 :]) for k in range(len(shape))]
    return tuple(above[k] - above[k - 1] * shape[k] if k else above[k] for k in range(len(shape)))


@dataclass(frozen=True)
class IndexMap:
    shape: Shape
    indices: Shape

    @staticmethod
    def identity(shape: Shape) -> IndexMap:
        return IndexMap(shape, axes(shape))

    @staticmethod
    def transpose(base: Shape, order: Sequence[int]) -> IndexMap:
        shape = tuple(base[axis] for axis in order)
        return IndexMap(shape, tuple(axes(shape)[list(order).index(axis)] for axis in range(len(base))))

    @staticmethod
    def broadcast(base: Shape, shape: Shape) -> IndexMap:
        """Align trailing axes. A base extent that is not the target's must be 1 or equal to it."""
        trailing = len(shape) - len(base)
        aligned = zip(base, shape[trailing:], axes(shape)[trailing:], strict=True)
        return IndexMap(
            shape, tuple(i if n == m else 0 if n == 1 else sizes.minimum(i, n - 1) for n, m, i in aligned)
        )

    @staticmethod
    def reshape(base: Shape, shape: Shape) -> IndexMap:
        if 0 in shape:
            return IndexMap(shape, (0,) * len(base))
        indices: list[Size] = []
        first = start = 0
        # Axes are regrouped only within runs of equal size, so the others keep plain indices.
        for stop in range(1, len(base) + 1):
            run = sizes.product(base[first:stop])
            ends = [end for end in range(start, len(shape) + 1) if sizes.product(shape[start:end]) == run]
            if stop == len(base):
                ends = [len(shape)]
            if ends:
                flat = flatten(axes(shape)[start : ends[0]], shape[start : ends[0]])
                indices += unflatten(flat, base[first:stop])
                first, start = stop, ends[0]
        return IndexMap(shape, tuple(indices))

    def at(self, position: Sequence[Size], lookups: Sequence[Size] = ()) -> Shape:
        """The base's indices for one position of the view."""
        pairs = zip(axes(self.shape), position, strict=True)
        values = {axis: index for axis, index in pairs if isinstance(axis, Symbol)}
        values.update((lookup(k), value) for k, value in enumerate(lookups))
        return tuple(sizes.substitute(index, values) for index in self.indices)

    def then(self, outer: IndexMap) -> IndexMap:
        """The map from `outer`, a view of this view, straight to the base. Only `outer` may gather."""
        return IndexMap(outer.shape, self.at(outer.indices))

    def is_identity(self, base: Shape) -> bool:
        return self.shape == base and self.indices == axes(base)

    def strides(self, base_strides: Shape) -> tuple[Shape, Size] | None:
        """`(strides, offset)` if the view steps evenly through a base that has these strides."""
        offset: Size = sum(index * stride for index, stride in zip(self.indices, base_strides, strict=True))
        strides: list[Size] = []
        for axis in axes(self.shape):
            parts = sizes.split_linear(offset, axis) if isinstance(axis, Symbol) else (0, offset)
            if parts is None:
                return None
            strides.append(parts[0])
            offset = parts[1]
        if any(isinstance(symbol, Placeholder) for symbol in sizes.symbols_of([*strides, offset])):
            return None
        return tuple(strides), offset

    def substitute(self, values: Mapping[Symbol, Size]) -> IndexMap:
        shape = tuple(sizes.substitute(extent, values) for extent in self.shape)
        renamed = {old: new for old, new in zip(axes(self.shape), axes(shape)) if isinstance(old, Symbol)}
        return IndexMap(shape, tuple(sizes.substitute(i, {**values, **renamed}) for i in self.indices))

    def evaluate(self, symbols: Mapping[Symbol, int], lookups: Sequence[Any] = ()) -> tuple[Any, ...]:
        """One integer array of the view's shape for each axis of the base."""
        shape = evaluate_shape(self.shape, symbols)
        values: dict[Symbol, Any] = {s: symbols[s] for s in sizes.symbols_of(self.indices) if s in symbols}
        grid = zip(axes(self.shape), np.indices(shape, np.int64, sparse=True))
        values.update((axis, positions) for axis, positions in grid if isinstance(axis, Symbol))
        values.update((lookup(k), array) for k, array in enumerate(lookups))
        return tuple(np.broadcast_to(sizes.evaluate(index, values), shape) for index in self.indices)


def row_major_strides(shape: Shape) -> Shape:
    return tuple(sizes.product(shape[axis + 1 :]) for axis in range(len(shape)))


def evaluate_shape(shape: Shape, symbols: Mapping[Symbol, int]) -> tuple[int, ...]:
    return tuple(int(sizes.evaluate(extent, symbols)) for extent in shape)
