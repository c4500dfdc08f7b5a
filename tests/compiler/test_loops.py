"""Which loops run as vectors and on threads, and that it changes nothing."""

import math
import re

import numpy as np
import pytest

import varjit
from support.compiled import check, random
from varjit.compiler.llvm.target import Target


def forces(x):
    f = np.empty_like(x)
    for i in range(len(x)):
        total = 0.0
        for j in range(len(x)):
            total += 1 / (1 + (x[i] - x[j]) ** 2)
        f[i] = total
    return f


def escape(c):
    counts = np.empty(len(c), np.int64)
    for i in range(len(c)):
        z, n = 0.0, 0
        while n < 50 and abs(z) < 2:
            z, n = z * z + c[i], n + 1
        counts[i] = n
    return counts


def count_above(x):
    count = 0
    for i in range(len(x)):
        if x[i] > 1:
            count += 1
    return count


def total(x):
    s = 0.0
    for value in x:
        s += value
    return s


def recurrence(x):
    for i in range(1, len(x)):
        x[i] += 0.5 * x[i - 1]


def lookup_rows(x, positions):
    out = np.empty(len(positions))
    for i in range(len(positions)):
        out[i] = np.exp(x[positions[i]])
    return out


def loop_kernel(explanation):
    (kernel,) = (k for k in explanation.kernels if "loop" in k.name)
    return kernel


@pytest.mark.parametrize(
    ("function", "x"), [(forces, random(403)), (escape, random(20_001) - 1.7), (count_above, random(200_003))]
)
def test_independent_iterations_run_as_vectors_on_threads(function, x):
    kernel = loop_kernel(check(function, x))
    assert kernel.lanes > 1
    assert kernel.parallel


def test_vectorising_an_outer_loop_keeps_the_order_of_its_sums():
    assert np.array_equal(varjit.jit(forces, strict=True)(random(101)), forces(random(101)))


def test_a_float_sum_keeps_its_order_unless_fastmath_allows_another():
    x = random(200_000)
    assert varjit.jit(total, strict=True)(x) == total(x)
    assert loop_kernel(check(total, x)).lanes == 1
    assert loop_kernel(check(total, x, fastmath=True)).lanes > 1


def test_a_serial_loop_says_why():
    explanation = check(recurrence, random(1000))
    assert not loop_kernel(explanation).parallel
    assert any("serial" in note.text and " x " in note.text for note in explanation.notes)


def test_threads_raise_the_error_of_the_first_iteration_that_fails():
    positions = np.zeros(100_000, int)
    assert loop_kernel(check(lookup_rows, random(5), positions)).parallel
    positions[[30_001, 30_002, 90_000]] = 7, 8, 9
    with pytest.raises(IndexError, match="index 7 "):
        varjit.jit(lookup_rows, strict=True)(random(5), positions)


def paths(price, shocks):
    for t in range(len(shocks)):
        price = price * np.exp(shocks[t] / 50)
    return price


def escape_together(c):
    steps, z = np.zeros(c.shape, int), np.zeros_like(c)
    for step in range(40):
        inside = abs(z) < 2
        steps[inside] = step
        z[inside] = z[inside] ** 2 + c[inside]
    return steps


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (paths, (random(5003), random(30, 5003))),
        (escape_together, (random(200, 190) - 1.7,)),
        (lambda x: np.cumsum(x, axis=0), (random(90, 3001),)),
        (lambda x, taps: np.convolve(x, taps), (random(30_000), random(50))),
    ],
)
def test_steps_over_independent_columns_run_block_by_block(function, arguments):
    assert "for block in" in check(function, *arguments).loop_ir


@pytest.mark.parametrize("rows", [24, 27, 1003])
@pytest.mark.parametrize("function", [lambda a: a @ a[0], lambda a: a.sum(axis=0), lambda a: (a @ a[0]) @ a])
def test_products_with_a_vector_take_several_rows_at_a_time(function, rows):
    assert "for group in" in check(function, random(rows, 203)).loop_ir


def edit_distance(a, b):
    table = np.add.outer(np.arange(len(a) + 1), np.arange(len(b) + 1))
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            table[i, j] = min(
                table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + (a[i - 1] != b[j - 1])
            )
    return table


def test_a_regrouped_recurrence_gives_the_same_table():
    assert check(edit_distance, random(40).round(1), random(50).round(1)).kernels


def test_clamps_that_only_the_data_decides_still_vectorise_and_broadcast():
    def add_tail(x, counts):
        return x[: counts[0]] + x[counts[1] :]

    assert "border" in check(add_tail, random(200), np.array([150, 50])).loop_ir
    check(add_tail, random(200), np.array([150, 199]))


def test_distances_to_a_few_centres_are_vectorised_across_the_points():
    def nearest(points, centres):
        return ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)

    loops = [
        line
        for line in check(nearest, random(999, 12), random(32, 12)).loop_ir.splitlines()
        if "lanes" in line
    ]
    assert len(loops) == 1
    assert "0..32" not in loops[0]


def test_small_work_stays_on_one_thread():
    assert not check(lambda x: x * 2 + 1, random(1000)).kernels[0].parallel


def test_a_long_single_precision_sum_is_as_accurate_as_numpys():
    x = np.full(5_000_000, 0.1, np.float32)
    exact = x.sum(dtype=np.float64)
    assert abs(varjit.jit(lambda x: x.sum(), strict=True)(x) - exact) <= max(
        abs(x.sum() - exact), exact * 2e-7
    )


@pytest.mark.parametrize("shape", [(100_003,), (3_000_000,), (30_000, 37)])
def test_the_error_of_a_double_precision_sum_does_not_grow_with_its_length(shape):
    x = np.full(shape, 0.1)[..., 1:]
    exact = math.fsum(x.ravel())
    assert abs(varjit.jit(lambda x: x.sum(), strict=True)(x) - exact) <= 12 * np.spacing(exact)


@pytest.mark.parametrize("term", [np.inf, -np.inf, np.nan, 1e308])
def test_a_long_sum_keeps_infinities_and_nan(term):
    x = np.ones(100_000)
    x[[5, 70_000]] = term
    with np.errstate(over="ignore"):
        check(lambda x: x.sum(), x)


def test_the_machine_code_of_exp_is_vectors_and_calls_no_library():
    explanation = check(lambda x: np.exp(x), random(1024))
    assert re.search(r"vfmadd\w+pd|mulpd|fmla\s+v\d+\.2d", explanation.assembly)
    assert not re.search(r"^\s*(call\w*|bl)\s", explanation.assembly, re.MULTILINE)


def swap_where_large(x, y):
    for i in range(len(x)):
        held = y[i]
        if held > 2:
            x[i], held = held, x[i]
        y[i] = held


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.int32])
def test_a_read_under_a_mask_stays_before_a_write_to_its_element(dtype):
    x, y = np.arange(100, 137, dtype=dtype), np.arange(37, dtype=dtype) % 5
    expected = np.where(y > 2, [y, x], [x, y])
    compiled = varjit.jit(swap_where_large, strict=True)
    compiled(x, y)
    assert np.array_equal([x, y], expected)
    (kernel,) = compiled.explain(x, y).kernels
    assert kernel.lanes > 1 or not Target.host().has_masks  # Without masks, vectors do not pay here.
