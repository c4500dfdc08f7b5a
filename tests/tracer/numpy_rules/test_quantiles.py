"""Medians and quantiles in native code, which selects where NumPy partitions."""

import numpy as np
import pytest

import varjit
from support.snippets import op_names


def ranked(rows):
    return np.quantile(rows, np.linspace(0, 1, 9), axis=1, method="lower")


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "uint64", "float16", "float64"])
def test_selection_orders_every_dtype_with_ties_and_extremes(dtype):
    random, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "f":
        values = np.array([-np.inf, -2, -1e-7, 0, 1.5, np.inf], dtype)
    else:
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = np.array([least, least + 1, most // 2, most - 1, most], dtype)
    steps = np.arange(500)
    rows = [*random.choice(values, (20, 500)), *np.repeat(values[:, None], 500, 1)]
    rows += [pattern.astype(dtype) for pattern in (steps, steps[::-1], random.permutation(steps))]
    np.testing.assert_array_equal(varjit.jit(ranked, strict=True)(np.array(rows)), ranked(rows), strict=True)


def test_a_nan_of_either_sign_ranks_last():
    def function(rows):
        return np.nanmedian(rows, axis=1), np.median(rows, axis=1)

    rows = np.array([[1, -np.nan, 3, 2], [np.nan, 4, -1, np.nan], [4, 1, 3, 2]])
    np.testing.assert_equal(varjit.jit(function, strict=True)(rows), ([2, 1.5, 2.5], [np.nan, np.nan, 2.5]))


@pytest.mark.parametrize("line", ["np.median(v)", "np.percentile(m, [5, 95], 0)", "np.nanmedian(m, 1)"])
def test_all_ranks_are_selected_at_once_and_nothing_is_sorted(line):
    names = op_names(line, grow=1)
    assert names.count("select") == 1 and "sort" not in names
