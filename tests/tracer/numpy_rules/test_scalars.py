"""Python's numbers follow Python's rules, and NumPy's scalars NumPy's."""

import pytest

from support.snippets import comparisons, function_of, lines, op_names, operands, traced
from varjit.runtime import reference

ACCEPTED = lines("""
    k + 1, k - j, k * j, k // 2, j // k, j % k, k % -2, k / j, k**2, k**k, 2**k, k**-1, -k, +k, ~k, abs(j)
    k << 3, j >> 1, k & 1, j & 6, k | 8, k ^ j, 1 << k, divmod(j, k), big + k, big // k, big % 1000
    k < 3, k <= j, k == 2, k != j, k > x, not k, bool(j), (k > 2) + 1, (x > 1) & (k > 2), k == None
    n = int(ints[0]); n + 1, n * n, n // 3, n % -3, n / 2
    n = int(ints[0]); n**3, abs(n), -n, n << 2, n >> 1, n < x, 2 ** abs(n)
    big < x, x >= big, big == 2.0**61, big > 2.0**61, 2.0**61 < big, big + (2**63 - 3 - 2**61) < 2.0**63
    x + 1, x * k, 1 / x, x // 0.5, -x % 2, x**2, x**x, x**0.5, (-x) ** 3, 2**x, abs(-x), x == 1, zero**0
    c + x, c * c, c / (c + 1), 1 / c, c / 1j, c**2, abs(c), -c, c.real, c.imag, c.conjugate(), c == 1
    s + x, x + s, s * k, s + v[0], signed[0] + 1, signed[0] * k, v[0] / zero, ints[0] // 0, c * v[0], v[0] * c
    int(x), int(-v[0] * 9), int(ints[0]), int(mask[0]), int(cell), float(k), float(s), float(ints[0]), bool(x)
    complex(x), complex(x, k), complex(z[0]), round(x + 0.75), round(v[0]), round(k), round(v[0], 2)
    min(k, 3), max(j, k, 0), min(x, 1.0), max(v[0], v[1])
    min([ints[0], ints[1]]), max(special[0], special[5])
    max(special[5], special[0]), max(special[3], special[4])
    max(v), min(ints), max(special), min(special[::-1])
    np.float32(x), np.int8(k), np.uint8(ints[0])
    np.float64(v[0] > 0), np.int64(x), np.bool_(x), np.float32(v)
    math.sqrt(x), math.exp(-x), math.log(k), math.log(x, 2), math.log1p(x), math.sin(s), math.atan2(x, j)
    math.floor(-x), math.ceil(x), math.trunc(v[0])
    math.floor(k), math.fabs(j), math.copysign(x, j), math.erf(x)
    math.hypot(x, k), math.hypot(x, 1, 2), math.pow(x, k), math.fmod(j, x), math.degrees(x), math.radians(k)
    math.isnan(special[0]), math.isinf(x), math.sqrt(special[0]), math.exp(special[1]), math.acos(x / 9)
    math.gcd(k, 6), math.isqrt(big), math.isqrt(k * k - 1), math.prod(m.shape), math.isclose(x, 0.75)
    cmath.exp(c), cmath.sqrt(-x), cmath.log(c), cmath.sin(c), cmath.cos(z[0]), cmath.phase(c)
    x.real, x.imag, k.real, s.real, s.dtype, s.shape, s.ndim
    s.item(), s.astype(int), s.sum(), s.T, s[()], s[None]
    np.isscalar(x), np.isscalar(cell), np.ndim(x), np.shape(k), np.result_type(single, x), np.iscomplexobj(c)
""")

REFUSED = lines("""
    x / zero
    k / zero
    k // (k - k)
    x % zero
    c / zero
    1 % int(zero)
    zero**-1
    (x + 9) ** 999
    k << j
    x & 1
    c < 1
    x + None
    int(special[0])
    int(special[1])
    int(v)
    float(c)
    np.int8(k * 100)
    math.sqrt(-x)
    math.log(zero)
    math.exp(999 * x)
    math.sin(special[1])
    math.pow(-x, 0.5)
    math.fmod(x, zero)
    math.floor(special[0])
    math.trunc(s)
    max(v[:0])
    x[0]
    len(s)
""")

test_matches_numpy, test_raises_what_numpy_raises = comparisons(ACCEPTED, REFUSED)


@pytest.mark.parametrize("line", ["big * 4", "big + big + big + big", "big << 2", "big**k", "int(x * 1e30)"])
def test_an_int_that_outgrows_64_bits_never_wraps(line):
    _, names = function_of(line, operands())
    program, arguments = traced(line, grow=1), [operands(1)[name] for name in names]
    with pytest.raises(OverflowError):
        reference.run(program, arguments)
    assert any(op.parameters.get("rerun") for op in program.graph.ordered_ops())


def test_arithmetic_on_extents_needs_no_check():
    assert "check" not in op_names("rows, columns = m.shape; (rows * columns - 1) // 2 % rows", grow=1)
