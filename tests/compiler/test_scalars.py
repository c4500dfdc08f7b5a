"""Where NumPy's scalars and operators do not do what its loops over arrays do."""

import itertools
import operator

import numpy as np
import pytest

import varjit
from support.compiled import agree, check

NUMBERS = [np.bool_, np.int8, np.int64, np.float32, np.float64, np.complex64, np.complex128]
NUMBERS += [bool, int, float, complex]


def orderings(a, b):
    return a < b, a <= b, a > b, a >= b, b < a, b <= a, b > a, b >= a, np.less(a, b)


@pytest.mark.parametrize("other", NUMBERS, ids=repr)
@pytest.mark.parametrize("kind", [np.complex64, np.complex128, complex], ids=repr)
def test_complex_scalars_with_a_nan_are_ordered_as_numpy_does(kind, other):
    if kind is complex and not issubclass(other, np.generic):
        with pytest.raises(TypeError):
            varjit.jit(orderings, strict=True, cache=False)(1j, other(1))
        return
    values = [complex(*parts) for parts in itertools.product([-1, 1, 2, np.nan], repeat=2)]
    others = values if np.dtype(other).kind == "c" else [0, 1]
    assert check(orderings, kind(0), other(0)).kernels
    jitted = varjit.jit(orderings, strict=True, cache=False)
    for a, b in itertools.product(map(kind, values), map(other, others)):
        with np.errstate(invalid="ignore"):
            assert jitted(a, b) == orderings(a, b), (a, b)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c16"])
def test_a_lone_float_out_of_range_becomes_the_uint32_that_numpy_gives(dtype):
    def convert(x):
        stored, cast = np.zeros((2, len(x)), np.uint32)
        for k in range(len(x)):
            stored[k] = x[k].real
            cast[k] = x[k].astype(np.uint32)
        return stored, cast

    x = np.tile([np.nan, np.inf, -np.inf, -1.5, -3e9, 3e9, 5e9, 1e19, 1e30, 7], 4).astype(dtype)
    assert check(convert, x).kernels


@pytest.mark.parametrize("power", [operator.pow, pow])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_the_data_decides_the_dtype_of_a_power_of_flags(power, shape):
    def raised(flags, exponents, log):
        log[0] += 1
        return power(flags, int(exponents[0]))

    jitted = varjit.jit(raised, strict=True, cache=False)
    for exponent in 1, 2, 3:
        agree(jitted, raised, np.ones(shape, bool), np.array([exponent]), np.zeros(1))
    assert len(jitted.explain(np.ones(shape, bool), np.array([2]), np.zeros(1)).host_calls) == 1
