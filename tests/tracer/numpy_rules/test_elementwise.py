"""Operators and ufuncs on arrays: promotion, broadcasting, outputs and memory order."""

import scipy.special

from support.snippets import assert_same, comparisons, function_of, lines, op_names, operands
from varjit.graph import ops
from varjit.runtime import reference
from varjit.tracer import trace

ACCEPTED = lines("""
    v + w, v - 1, 2 * single, single * x, single * s, single * np.float64(2), single * cell, half + k
    signed + 1, signed * k, signed * x, signed / k, signed // 2, signed % k, octets + signed, huge + ints
    mask + mask, mask * 2, ~mask, mask & (v > 0), mask ^ True, -signed, +v, abs(z), octets << 1, ints >> 1
    octets > -1, octets == 300, signed < big, huge > j, huge > ints, ints < 2**63, mask == k, k < octets
    z * c, single * c, z / w, z**2, np.conj(z), z == c, v * 1j
    v**2, w**0.5, w**-1, w**x, 2**v, ints**2, ints**k, mask**2, special**0.5, special**3, single**2.0
    p = zero + 0.5; special**p, special.astype("f2") ** p, special[:5].astype(complex) ** p, special[2] ** p
    p = np.array([zero + 0.5]); special**p, special[4:5] ** p, np.power(special.astype("f2"), 0.5)
    special[2] ** 0.5, special[4] ** 0.5, v[0] ** 2, ints[0] ** 2, z[0] * z[1], abs(z[0]), mask[0] * mask[1]
    divmod(ints, 3), np.divmod(v, w), np.modf(v), np.frexp(v), np.ldexp(v, k), np.float_power(ints, 2)
    np.exp(signed), np.sqrt(octets), np.arctan2(v, 1), np.hypot(single, v), np.isnan(special), np.sign(ints)
    np.maximum(special, 0), np.fmin(special, x), np.logical_and(v, ints), np.logical_not(v), np.gcd(ints, 6)
    np.add(x, k), np.sqrt(k), np.less(k, j), np.add([1, 2], x), np.sqrt(2.0), np.add(c, s), np.negative(k)
    np.add(v, w, dtype=np.float32), np.add(signed, 1, dtype=float), np.add(v, 1, dtype=int, casting="unsafe")
    cell + 1, cell * cell, np.exp(cell), np.add(cell, 1, out=...), cell + v
    m + row, m * m[:, :1], m[:1] + m[:, :1], t - m, row[:, None] * v, none + 1, v[:1] + w[:1], m[:1, :1] + x
    f + 1, f * f, f + m, f + row, m.T + 1, gaps + 1, inset.T * 2, back + v, t.transpose(1, 2, 0) + 1
    f[::2, ::-1] + 1, f[:, None] * f[:, None], np.add(f, 1, order="C"), np.add(m, 1, order="F")
    v[1:] - v[:-1], v[2:] + w[1:-1], v[::2] + v[1::2], v[v > 0] * w[v > 0], v[: ints[0]] * w[: ints[0]]
    v[mask][:1] + v, v[: abs(ints[0]) + 1] + w[: (ints[0] > 99) + 1]
    v += w; v *= 2; v[1:] -= v[:-1]; v
    m += row; f /= m; gaps **= 2; octets += 200; single += v; mask |= v > 0; cell += 1
    u = v * 2; alias = u[::2]; u += 1; alias *= 3; u, alias
    np.add(v, w, out=v), np.multiply(m, 2, f), np.sqrt(w, out=(single,)), np.add(x, 1, out=row)
    np.divide(v, w, out=v, where=mask), np.add(m, 1, out=f, where=row > 0), np.add(1, 2, out=cell)
    np.divmod(v, 2, out=(w, None)), np.power(ints, ints, out=ints * 0, where=ints >= 0)
    np.add.outer(v, row), np.multiply.outer(f, v), np.subtract.outer(k, octets)
    np.add.at(v, ints, w); np.add.at(m, (ints, ints), 1)
    np.maximum.at(f, ints, row); np.add.at(single, ints, 0.5)
    np.add.at(signed, ints, 100); np.multiply.at(v, mask, 2)
    np.subtract.at(w, slice(2), 1); np.add.at(m, 0, x)
    np.subtract.at(ints, [0, 0], 0.25); np.add.at(single, ints, v); np.negative.at(f, ints)
    np.maximum.at(single, 2, 130); np.add.at(m.T, (grid, 1), z[:1].real.astype("f4")); np.power.at(w, mask, 2)
    np.where(mask, v, 0), np.where(mask, 1, 2.0), np.where(v, octets, 200), np.where(f > 0, f, row)
    np.where(x > 1, single, k), np.where(cell > 0, cell, 0)
    np.where(mask), np.where(m > 0), np.nonzero(t > 1)
    np.clip(v, -1, x), v.clip(0), v.clip(max=w), np.clip(octets, -1, 300), np.clip(octets, j, big), v.clip()
    np.clip(special, 0, 1), np.clip(f, row, 1)
    np.clip(ints, 0.5, 2), np.clip(x, 0, 1), np.clip(v, 0, 1, out=w)
    np.round(9 * v), v.round(2), np.around(99 * single, -1)
    ints.round(), signed.round(-1), z.round(1), np.round(x)
    0.5 in v, v[2] in v, not v[0], bool(v[:1]), [1.0] * k, k * (0,)
""")

REFUSED = lines("""
    v + row[:3]
    m + m.T
    v[mask] + w
    v[mask] + w[~mask]
    octets + 256
    octets + j
    signed * big
    ints**-1
    ints**ints
    -mask
    v & 1
    ints += 0.5
    octets += signed
    v += m[:, :1]
    row[:1] += row
    frozen += 1
    np.add(v, w, out=x)
    np.add(v, w, out=w, where=v)
    np.add.at(v, ints * 99, 1)
    np.where(mask, v)
    np.clip(octets, 300, 400)
    bool(v)
""")

test_matches_numpy, test_raises_what_numpy_raises = comparisons(ACCEPTED, REFUSED)


def test_a_foreign_ufunc_is_called_through_its_native_loop():
    function, _ = function_of("special.gammaln(w), special.xlogy(single, 2)", ["w", "single"])
    function.__globals__["special"] = scipy.special
    arguments = operands()["w"], operands()["single"]
    program = trace(function, arguments, {})
    loops = [op.primitive for op in program.graph.ordered_ops() if isinstance(op.primitive, ops.NativeLoop)]
    assert [loop.ufunc for loop in loops] == [scipy.special.gammaln, scipy.special.xlogy]
    assert_same(reference.run(program, arguments), function(*arguments))


def test_fortran_operands_are_read_as_they_lie():
    assert op_names("f * f") == ["multiply"]
