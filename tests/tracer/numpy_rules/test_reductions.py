"""Reductions, scans and products."""

import numpy as np

import varjit
from support.snippets import comparisons, lines, op_names

ACCEPTED = lines("""
    v.sum(), m.sum(0), np.sum(t, axis=(0, -1)), t.sum(1, keepdims=True), m.sum(keepdims=True), m.sum(axis=())
    signed.sum(), octets.prod(), mask.sum(), signed.sum(dtype=np.int8)
    single.sum(dtype=float), half.sum(), z.sum()
    t.T.sum(1), f.sum(0, keepdims=True), gaps.sum(1), none.sum(0)
    none.prod(), np.sum(x), np.sum([x, k]), cell.sum(0)
    m.sum(where=m > 0), f.sum(1, where=row > 0), v.sum(initial=x), v.max(where=mask, initial=-9), none.max(1)
    m.sum(0, out=row), np.max(m, out=cell), np.sum(special[4:5])
    np.prod(m.shape), v[mask].sum(), v[mask].max()
    special.max(), m.min(0), np.amax(t, (1, 2)), signed.min(), mask.max(), z.max(), none.min(initial=1)
    mask.any(), np.all(m, axis=0), (t > 0).any(-1, keepdims=True), none.all(), np.all(v > 0, where=v > 0)
    v.argmax(), m.argmin(), f.argmax(), t.T.argmax(1), np.argmin(m, 0, keepdims=True), m.argmax(keepdims=True)
    special.argmin(), mask.argmin(), cell.argmax()
    v.mean(), m.mean(0), single.mean(), signed.mean()
    half.mean(), z.mean(), t.T.mean(1, keepdims=True), none.mean(0)
    m.mean(where=m > 0), f.mean(0, where=m[:, :1] < 9)
    m.mean(0, out=row), ints.mean(dtype=int), v[mask].mean()
    v.var(), m.std(0), single.var(ddof=1), signed.std()
    z.var(), np.std(t, (0, 2), keepdims=True), v[:1].var(ddof=1)
    m.var(1, where=row < 9), np.var(v, correction=1)
    np.std(m, 0, mean=m.mean(0, keepdims=True)), v.std(ddof=k)
    v.cumsum(), f.cumsum(), f.cumsum(0), np.cumprod(m, -1), signed.cumsum(), mask.cumsum(), cell.cumsum()
    np.add.reduce(m), np.maximum.accumulate(f), np.bitwise_xor.reduce(ints), np.subtract.accumulate(v)
    np.logical_or.reduce(m > 1, axis=None), np.logaddexp.reduce(v)
    np.fmax.reduce(special), np.cumsum(v, out=w)
    v @ w, m @ row, row @ m.T, m @ f.T, t @ row, t @ m.T, m @ t.mT, t @ t.mT, row @ t.mT, t[:1] @ t.mT
    ints @ ints, grid @ row, mask @ mask, signed @ signed, half @ half, z @ v, none @ none.T, none.T @ none
    m[:1] @ row, t.T @ t[:, 0], t[:, None].T @ np.ones((1, 3, 2)), v[mask] @ w[mask], [1, 2, 3] @ t[:, 0]
    np.dot(v, w), m.dot(row), np.dot(t, row), np.dot(t, t.mT)
    np.dot(row, t.mT), np.dot(signed, 2), np.dot(x, f)
    np.dot(-1, special), np.dot(special, zero), np.dot(-1, special[3:4]), np.dot(special[:, None], [zero])
    np.dot(-1, z * 0), np.dot(c * 0, z)
    np.vecdot(m, row), np.vecdot(z, z), np.vecdot(m, f, axis=0), np.matvec(t, row), np.vecmat(row, t.mT)
    np.matmul(m, row, out=f[:, 0]), np.dot(m[:, 0], m, out=row); m @= f.T @ f
""")

REFUSED = lines("""
    m.sum(2)
    m.sum((0, 0))
    none.max()
    none.min(0)
    none.argmax()
    v[v > 99].max()
    v[v > 99].argmin()
    v.max(where=mask)
    m.sum(0, out=v[:3])
    v.cumsum(1)
    m @ m
    v @ row[:3]
    v @ 2
    v[mask] @ w
    np.dot(m, m)
""")

test_matches_numpy, test_raises_what_numpy_raises = comparisons(ACCEPTED, REFUSED)


def test_half_precision_rounds_between_rows_and_not_along_them():
    def function(ones, powers):
        columns = ones.sum(0), ones.sum((0, 2)), ones[:, 0, :1].sum(0), ones.T.sum(-1), ones[:0].sum(0)
        return *columns, ones.sum(), powers.prod(0), powers.T.copy().prod(1), powers[:2, 0].sum(initial=-6e4)

    arguments = np.ones((3000, 2, 2), np.float16), np.repeat(np.float16([[6e4], [6e4], [0]]), 2, axis=1)
    compiled = varjit.jit(function, strict=True)
    with np.errstate(all="ignore"):
        np.testing.assert_equal(compiled(*arguments), function(*arguments))
    assert not compiled.explain(*arguments).host_calls


def test_mean_and_variance_share_one_sum():
    assert op_names("m.mean(1, keepdims=True), m.var(1, keepdims=True)").count("reduce") == 2
