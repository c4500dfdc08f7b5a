"""Making, converting and reshaping arrays, and which results are views."""

import numpy as np
import pytest

import varjit
from support.snippets import comparisons, lines, op_names, traced
from varjit.tracer import Unsupported

ACCEPTED = lines(r"""
    m.T, t.transpose(1, 0, 2), t.transpose((2, 0, 1)), np.transpose(f), t.swapaxes(0, -1), t.mT, v.T, cell.T
    m.reshape(-1), m.reshape(2, -1), t.reshape(-1, t.shape[-1])
    v.reshape(-1, 2, 2), cell.reshape(1, 1), v[:1].reshape(())
    f.reshape(-1), f.reshape(-1, order="F"), m.reshape(2, -1, order="F")
    f.reshape(-1, order="A"), m.T.reshape(2, -1)
    gaps.reshape(-1), inset.reshape(-1), inset.reshape(len(m), 2, -1), back.reshape(2, -1), none.reshape(3, 0)
    m[::2].reshape(-1), m[:, ::2].reshape(-1), m[1:].reshape(-1)[1:], t[:, :, 1:].reshape(-1, len(row) - 1)
    np.reshape(v, (2, -1), copy=True), v[mask].reshape(-1, 1), m.reshape(m.shape[::-1]).T.reshape(-1)
    f.reshape(len(f), 6 * (len(row) // 6), 1), f[:, :2].reshape(-1, 2)
    m.ravel(), f.ravel(), f.ravel("K"), f.ravel("F"), m.flatten()
    gaps.ravel(), back.ravel(), inset[0].ravel(), np.ravel(x)
    m.reshape(-1)[::5] = 0; f.reshape(-1)[0] = 1; f.T.ravel()[1] = 2
    gaps.reshape(-1)[3] = 4; inset.reshape(-1)[0] = 5
    for i in range(1, len(m)):\n v[i] = m[:i, :2].ravel().sum() + m[:i, 1:].reshape(-1)[0]
    m[None].squeeze(), v.squeeze(), np.squeeze(m[:, :1, None], 1)
    np.expand_dims(f, 1), np.expand_dims(v, (0, -1))
    np.broadcast_to(row, m.shape), np.broadcast_to(v, len(v)), np.broadcast_to(x, (k, 2)) + 0
    np.concatenate([v, ints]), np.concatenate((m, f), 1), np.concatenate([f, f]), np.concatenate([m, x], None)
    np.concatenate(([x], v[mask], [1])), np.concatenate(t)
    np.concatenate(t, 1), np.concatenate([v], dtype="f4")
    u = np.broadcast_to(m, (2, *m.shape)); np.concatenate([u, u]), np.stack([u, u], 1), np.concatenate([u, t])
    np.concatenate([f[::6], f[::6]], 1)
    u = t.T[:, : 5 - k]; np.concatenate([u, u], 1), np.stack([u, u], 1)
    np.stack([v, w]), np.stack((m, f), -1), np.stack([f, f], 1), np.stack([x, k]), np.stack(t, 1)
    np.array([x, 1]), np.array([[k, 0], [1, j]]), np.array([s, s])
    np.array([s, x]), np.array([v, w]), np.array([f, f])
    np.array([x, 2.5], int), np.array([1, 2]), np.array([])
    np.array(x), np.array([v[:2], [x, 1]]), np.array(range(3))
    np.array(f), np.asarray(f), np.asarray(f, np.float32)
    np.array(f, order="C"), np.array(v, ndmin=2), np.asarray(gaps)
    np.ascontiguousarray(m), np.ascontiguousarray(f)
    np.asfortranarray(m), np.ascontiguousarray(inset), np.asarray(s)
    f.copy(), np.copy(f), f.copy("K"), gaps.copy("A")
    t.transpose(1, 0, 2).copy("K"), cell.copy(), frozen.copy()
    v.astype(int), f.astype("f4"), v.astype(float)
    v.astype(float, copy=False), ints.astype(bool), np.astype(v, complex)
    np.zeros(k), np.ones((k, 2), int), np.zeros(m.shape, order="F")
    np.zeros(()), np.empty((0, k)), np.ones(abs(ints[0]))
    np.zeros_like(f), np.ones_like(signed)
    np.zeros_like(m, bool, shape=(2, k)), np.full_like(ints, x), np.zeros_like(x)
    np.full(k, x), np.full((2, k), 7), np.full(m.shape, row)
    np.full(3, s), np.full(2, x, int), np.full_like(f, k)
    np.arange(k), np.arange(j, k), np.arange(9, j, -2)
    np.arange(0, 9, k), np.arange(j), np.arange(len(v), dtype="f4")
    np.arange(x), np.arange(0, x, 0.1), np.arange(1, 2, 0.3, np.float32)
    np.arange(ints[0], 5), np.arange(k, dtype="u1")
    v.fill(x); ints.fill(2.5); np.copyto(m, row); np.copyto(w, 0, where=mask); np.copyto(signed, v, "unsafe")
    m.shape, m.size, m.ndim, m.dtype, len(m), m.nbytes
    m.itemsize, np.size(m, 1), np.shape([v, w]), v[mask].size
    z.real + 0, z.imag * 1, v.real, v.imag, np.real(z[0])
    v.conj(), z.conj(), v.view(), mask.view(np.uint8) + 0
    part = z.real; z *= 2; z.imag[1:] = v[1:]; part += 1; w.view(np.int64)[0] = 0; part * 1
    z.real, z[1:].imag, v.view(np.int64)
""")

REFUSED = lines("""
    m.reshape(5, -1)
    m.reshape(-1, -1)
    v.reshape(3)
    v.reshape(x)
    v[mask].reshape(99)
    f.reshape(-1, copy=False)
    m.transpose(0, 0)
    m.transpose(0)
    m.squeeze(0)
    np.broadcast_to(v, 3)
    np.concatenate([m, v])
    np.concatenate([m, m.T])
    np.concatenate([x, x])
    np.concatenate([v], dtype=int)
    np.stack([v, v[1:]])
    np.array([v, v[1:]])
    np.array([x, [x]])
    np.array([k * 100], np.int8)
    np.asarray(v, int, copy=False)
    np.zeros(j)
    np.zeros(x)
    np.zeros(ints[0] - 9)
    np.zeros((big, big))
    np.arange(big)
    np.broadcast_to(x, (big, k))
    np.full(2, 300, np.uint8)
    np.arange(0, 1, k - k)
    v.astype(int, casting="safe")
    np.copyto(ints, v)
    np.copyto(frozen, 0, where=v)
    np.copyto(frozen, frozen + 1)
    v.no_such_attribute
""")

test_matches_numpy, test_raises_what_numpy_raises = comparisons(ACCEPTED, REFUSED)


@pytest.mark.parametrize(
    "flat", ["m[:i, :2].ravel()", "m[:i, :2].reshape(-1)", "np.ascontiguousarray(m[:i, :2])"]
)
def test_a_write_to_what_is_a_view_in_only_some_iterations_is_left_to_numpy(flat):
    with pytest.raises(Unsupported, match="may or may not be another"):
        traced(f"for i in range(ints[0] % 4):\n {flat}[:1] = i")


@pytest.mark.parametrize(
    "use", ["m[:i, :2].reshape(-1, copy=False)", "np.asarray(m[:i, :2], order='C', copy=False)"]
)
def test_a_refusal_to_copy_that_holds_in_only_some_iterations_is_left_to_numpy(use):
    with pytest.raises(Unsupported, match="without a copy"):
        traced(f"for i in range(ints[0] % 4):\n v[i] = {use}.sum()")


def test_what_is_always_a_view_is_never_refused_as_a_copy():
    with pytest.raises(Unsupported, match="without a copy"):
        traced("for i in range(ints[0] % 2 + 1):\n v[i] = np.asarray(m[:i, :2], order='C', copy=False).sum()")


@pytest.mark.parametrize(
    "write", ["np.add.at(frozen, ints, 1)", "np.copyto(frozen[1:], frozen[1:])", "np.copyto(frozen, v)"]
)
def test_a_write_that_numpy_may_allow_to_a_read_only_array_is_left_to_numpy(write):
    with pytest.raises(Unsupported, match="read-only"):
        traced(write)


def test_a_copy_to_a_read_only_array_that_the_data_may_pick_as_its_source_follows_numpy():
    def copies(target, other, flag):
        source = other if flag[0] else other + 1
        try:
            np.copyto(target, source)
        except ValueError:
            return flag - 9
        return flag + 1

    compiled, frozen = varjit.jit(copies), np.frombuffer(bytes(40))
    with pytest.warns(varjit.FallbackWarning, match="read-only"):
        for other in frozen, frozen[:]:
            for flag in np.array([0]), np.array([1]):
                assert compiled(frozen, other, flag) == copies(frozen, other, flag)


def test_coordinates_are_not_interleaved_unless_they_are_returned():
    assert "concatenate" not in op_names(
        "m[np.nonzero(grid)], t[np.unravel_index(abs(ints), t.shape)]", grow=1
    )


def test_a_chain_of_views_is_read_by_one_op():
    assert op_names("-t.reshape(-1, t.shape[-1])[1:].T[::2]", grow=1) == ["view", "negative"]


def test_an_extent_of_one_in_the_traced_call_does_not_decide_the_order_of_later_results():
    def thinned(x, start):
        return -x[::3], x[start[0] :, ::-2] + 1 + x[start[0] :, ::-2]

    compiled = varjit.jit(thinned, strict=True)
    for shape in (5, 33), (3, 67), (17, 5):
        arguments = np.ones(shape, order="F"), np.array([0])
        for ours, theirs in zip(compiled(*arguments), thinned(*arguments)):
            assert ours.flags.f_contiguous and theirs.flags.f_contiguous


def test_a_symbolic_axis_that_is_broadcast_has_no_say_in_the_order():
    def shifted(x):
        return x + x[1::2].copy()

    compiled = varjit.jit(shifted, strict=True)
    assert [compiled(np.ones((n, 9), order="F")).flags.f_contiguous for n in (3, 2)] == [True, True]


def test_a_new_empty_array_has_no_say_in_the_order():
    def totals(x):
        return (-x.T).sum(2)

    empty = np.ones((1, 2, 4))[:0]
    assert varjit.jit(totals, strict=True)(empty).strides == totals(empty).strides == (16, 8)


def test_squeezing_an_axis_that_the_data_may_make_one_long_is_refused():
    with pytest.raises(Unsupported, match="axes after squeezing"):
        traced("np.squeeze(m[m[:, 0] > 0])")
