"""Index maps pick the elements that NumPy's views do."""

import itertools
import math

import numpy as np
import pytest

from varjit.graph.index_map import IndexMap, axes, flatten, lookup, row_major_strides, unflatten
from varjit.graph.sizes import Symbol

SHAPES = [(24,), (4, 6), (6, 4), (2, 3, 4), (1, 24, 1), (2, 1, 12), (3, 2, 2, 2), (8, 3, 1)]


def numbered(*shape):
    return np.arange(math.prod(shape)).reshape(shape)


def picked(index_map, base, symbols=None, lookups=()):
    return base[index_map.evaluate(symbols or {}, lookups)].tolist()


def test_reshapes():
    for base, shape in [*itertools.product(SHAPES, SHAPES), ((0, 3), (3, 0)), ((1, 1), ()), ((1,), (1, 1))]:
        assert picked(IndexMap.reshape(base, shape), numbered(*base)) == numbered(*shape).tolist()


def test_a_reshape_of_contiguous_memory_is_strided_and_its_inverse_cancels_it():
    for base, shape in itertools.product(SHAPES, SHAPES):
        there = IndexMap.reshape(base, shape)
        strides = tuple(0 if extent == 1 else step for extent, step in zip(shape, row_major_strides(shape)))
        assert there.strides(row_major_strides(base)) == (strides, 0)
        assert picked(there.then(IndexMap.reshape(shape, base)), numbered(*base)) == numbered(*base).tolist()
    assert IndexMap.reshape((4, 6), (24,)).then(IndexMap.reshape((24,), (4, 6))).is_identity((4, 6))


def test_chains_of_transposes_and_reshapes():
    base = numbered(2, 3, 4)
    for order, shape in itertools.product(itertools.permutations(range(3)), SHAPES):
        first = IndexMap.transpose(base.shape, order)
        chain = first.then(IndexMap.reshape(first.shape, shape))
        expected = base.transpose(order).reshape(shape)
        assert picked(chain, base) == expected.tolist()
        is_view = np.shares_memory(expected, base)
        assert (chain.strides(row_major_strides(base.shape)) is not None) == is_view


@pytest.mark.parametrize("base", [(3,), (1,), (4, 1), (1, 1, 3), (2, 4, 3)])
def test_broadcasts(base):
    expected = np.broadcast_to(numbered(*base), (2, 4, 3)).tolist()
    assert picked(IndexMap.broadcast(base, (2, 4, 3)), numbered(*base)) == expected


@pytest.mark.parametrize("extent", [1, 3])
def test_an_unknown_extent_broadcasts_if_it_turns_out_to_be_one(extent):
    n = Symbol("n", 1)
    expected = np.broadcast_to(numbered(extent), 3).tolist()
    assert picked(IndexMap.broadcast((n,), (3,)), numbered(extent), {n: extent}) == expected


@pytest.mark.parametrize("values", [(1, 1), (2, 5), (4, 3)])
def test_symbolic_maps_agree_with_their_specialisations(values):
    n, m = Symbol("n", 1), Symbol("m", 1)
    symbols, base = dict(zip((n, m), values)), numbered(*values, 6)
    turned = IndexMap.transpose((n, m, 6), (1, 0, 2))
    chain = turned.then(IndexMap.reshape(turned.shape, (2 * m * n, 3)))
    expected = base.transpose(1, 0, 2).reshape(-1, 3).tolist()
    assert picked(chain, base, symbols) == picked(chain.substitute(symbols), base) == expected


def test_slices_have_numpys_strides_and_rolls_and_gathers_have_none():
    row, column = axes((2, 3))
    assert IndexMap((2, 3), (3 - 2 * row, column + 1)).strides((5, 1)) == ((-10, 1), 16)
    assert IndexMap((2, 3), (row, (column + 1) % 3)).strides((5, 1)) is None
    gather, columns = IndexMap((2, 3), (row, lookup(0))), np.array([[4, 0, 0], [1, 3, 2]])
    assert gather.strides((5, 1)) is None
    assert picked(gather, numbered(2, 5), lookups=[columns]) == [[4, 0, 0], [6, 8, 7]]


def test_flattening_and_unflattening_cancel():
    shape = Symbol("n", 1), 3, Symbol("m", 1)
    assert unflatten(flatten(axes(shape), shape), shape) == axes(shape)
    assert unflatten(17, (2, 3, 4)) == (1, 1, 1)
