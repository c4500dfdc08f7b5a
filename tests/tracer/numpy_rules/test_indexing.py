"""Basic, advanced and boolean indexing, read and written."""

import pytest

from support.snippets import comparisons, lines, op_names

ACCEPTED = lines(r"""
    v[0], v[-1], v[k], v[j], m[1, 2], m[1][-2], t[1, k, j], v[ints[0]], v[signed[0] % 4], v[np.int8(1)]
    v[1:], v[:-1], v[2:-2], v[::2], v[::-1], v[-2:1:-2]
    v[99:], v[:99], v[-99:2], v[5:2], v[:k], v[j:], v[::k]
    v[::j], v[k:j], v[ints[0] :], v[: ints[1]]
    v[ints[0] : ints[1] : -1], v[:: abs(ints[0]) + 1], v[: huge[0]]
    m[1], m[:, 1], m[..., 0], m[None], m[:, None, 1:]
    m[...], m[()], t[1, ..., None, ::2], f[1:, ::-1], gaps[1]
    cell[()], cell[...], cell[None], m[0, 0, ...], m[1:][1:][:, ::2][::-1], none[:, 1], back[1::3]
    v[ints], v[[0, -1]], v[[]], v[grid], m[ints], m[:, ints]
    m[ints, ints], m[1, ints], m[ints[:, None], [0, 1]]
    t[:, ints, ints], t[0, :, ints], t[[0, 1], :, [1, 2]]
    t[:, 0, ints], t[..., grid], t[[0], None, [1]], v[grid.T]
    f[ints], f[:, ints], t.T[ints], m[1:, ::2][[0, 1]]
    m[::6][:, grid.T]
    m[: 5 - k][:, grid.T]
    v[octets % 8], v[signed >> 6], v[np.array(1)], m[np.array(1)]
    v[ints.clip(0, 3) + 1], v[ints & 3]
    m[np.arange(len(m)), m.argmax(axis=1)], v[np.arange(3) * 2 - 1], v[range(2)]
    v[mask], m[m > 0], f[f > 0], m[:, row > 0], t[:, m > 0]
    t[1, m > 0], m[m[:, 0] > 0, 1:], v[v > 99], v[mask][1]
    v[True], v[False], cell[cell > 0], m[x > 1]
    m[m[:, 0] > -9, grid[:, 0]], t[[True, False, True]], t[0, :, row > 0]
    v[0] = 1; v[-1] = x; m[1, k] = s; ints[0] = x; signed[ints[0]] = k; octets[0] = ints[0]; mask[0] = zero
    v[1:] = w[:-1]; m[0] = row; m[:, 0] = x; f[...] = m; gaps[::2] = row; cell[()] = 2; ints[:2] = [1.5, x]
    v[1:] = v[:-1]; w[:] = w[::-1]; m[0], m[1] = m[1], m[0]; row[:] = m[:1]; v[99:] = 1; back[:2] = 0
    u = np.zeros_like(f); u[1:-1] = m[2:]; u[:, 0] += 1; u.T[1] = 5; first = u[0]; u[...] = u + 1; u, first
    v[ints] = w; m[ints, ints] = 1; f[ints] = row; gaps[:, [0, 0]] = [1, 2]; t[[0, 2], :, [1, 1]] = m[:, 0]
    v[ints] += 1; m[np.arange(len(m)), grid[:, 0]] -= x; w[grid.T] = m.T; signed[ints] = ints[0] * 999
    v[mask] = 0; m[m > 0] = x; f[m < 0] = s; t[:, m > 0] = -1
    gaps[gaps[:, 0] > 0] = row; t[0, :, row > 0] = 9
    v[mask] *= 2; m[m < 0] = -m[m < 0]; f[m > 0] += np.exp(gaps[m > 0])
    t[:, m > 1] /= 2; w[mask] = w[mask] - w[mask].mean()
    v[mask] = w[mask][::-1]; w[mask] = np.arange(mask.sum())
    back[mask] = v[: mask.sum()]; ints[mask] = v[ints[mask]]
    old = v[mask]; v += 1; v[mask] = old; cell[cell > 0] = 7; w[True] = 3; m[:, row > 0] = m[:, :1]
    u = np.flatnonzero(mask); v[mask] = u; w[u] = 0; t[1, :, row > 0] *= 2; m[m[:, 0] > 0] -= row
    v[mask[:0]], m[mask[:0]], m[m[:0] > 0], m[:, row[len(row) :] > 0], v[v[v > 99] > 0]
    v[mask[:0]] = 1; m[m[:0] > 0] = m[:1, :1]; w[v[v > 99] > 0] *= 2
    for i in range(3):\n m[:1][m[:1][i:] < 1] *= 2; v[:1][mask[:1][i:]] = x
    m.flat[[1, 2, 3]] = [1, 2]; f.flat[1:4] = v; gaps.flat[(m > 0).ravel()] = [1, x]; t.flat[ints] = m
    mask[0] = [0]; mask[1] = v[:1]; mask[2] = []; v[0] = cell; mask[3:].fill([0, 0])
    v[::2] = v[: len(v) // 2]; w[: len(w) // 2] = w[::2]; ints[::-2] = ints[: len(v) // 2 - 1 : -1]
    flat = m.ravel(); flat[::2] = flat[: (m.size + 1) // 2]; flat[1:] = flat[:-1]
    v[2:6] = v[:8:2]; w[1:8:2] = w[2:6]; np.copyto(z[:8:2], z[:4])
    back[:8:2] = back[:4]; ints[:4] = ints[7::-2]
    m[1, :4] = m[:4, 2]; f[:4, 1] = f[2, :4]; gaps[:4, 3] = gaps[1, :4]; t[0, 1, :4] = t[0, :4, 1]
    for i in range(4):\n m[i, :4] = m[:4, 3 - i]
    m.flat[1], m.flat[::5], f.flat[ints], m.item(3), f.item(1, 2), cell.item(), ints[:2].tolist()
    m.flat[::3] = 0; f.flat[[1, 2]] = x; gaps.flat[k] += 1
    for i in range(len(v)):\n v[i] = v[i - 1] + w[-i]
    for i in range(1, len(m)):\n m[i, :i] += m[i - 1, :i] * row[i + 1 :].sum()
    for i in range(len(v)):\n w[i] = v[i - 2 : i + 2].sum() + v[:: i + 1].sum()
    for i in range(len(v)):\n w[i] = v[(i + 1) % len(v)] + v[i // 2]
""")

REFUSED = lines(r"""
    v[99]
    v[-99]
    v[big]
    v[ints[0] + 99]
    v[ints - 99]
    v[[0, 99]]
    none[ints]
    none[0]
    m[0, 0, 0]
    m[..., ...]
    v[x]
    v[v]
    v[x:]
    v[:: k - k]
    v[mask[1:]]
    v[v[mask] > 0]
    m[m[:0, 1:] > 0]
    m[ints, [0, 1]]
    v[v > 99][0]
    v[99] = 0
    v[0] = 1; v[ints + 99] = 0
    v[:3] = w
    v[0] = w[:1]
    v[0] = c
    z[0] = w
    z.fill(w[:1])
    ints[0] = [1]
    mask[0] = v
    m.flat[[0, 999, 1]] = x
    v[mask] = w
    m[m > 0] = m[:1, :1]
    signed[0] = 300
    signed[0] = ints[0] + 999
    octets[0] = j
    ints[0] = special[0]
    frozen[0] = 1
    np.broadcast_to(v, (2, len(v)))[0] = 1
    s[()] = 1
    for i in range(len(v)):\n v[i] = w[i + 1]
""")

test_matches_numpy, test_raises_what_numpy_raises = comparisons(ACCEPTED, REFUSED)


@pytest.mark.parametrize("grow", [0, 1])
@pytest.mark.parametrize(
    "line",
    lines(r"""
        for i in range(1, len(v) - 1):\n v[i] = w[i - 1] + w[i + 1]
        for i in range(len(m)):\n for n in range(i + 1, len(m)):\n  m[n, i:] -= m[i, i:] * f[n, i]
        v[ints.clip(0, len(v) - 2) + 1], m[np.arange(len(m)), m.argmax(axis=1)]
    """),
)
def test_indices_that_must_be_in_range_are_not_checked(line, grow):
    assert not {"check", "bind"} & set(op_names(line, grow))


@pytest.mark.parametrize("line", ["v[mask] = 0", "m[m > 0] *= 2", "v[w > 1] = np.log(w[w > 1]) + v[w > 1]"])
def test_writing_back_through_a_mask_needs_no_positions(line):
    names = op_names(line, grow=1)
    assert "where" in names and "nonzero" not in names


def test_a_row_is_mirrored_into_its_column_by_one_update():
    assert op_names("m[1, 1:4] = m[1:4, 1]") == ["view", "update"]


def test_a_gather_has_one_check():
    assert op_names("v[ints]").count("check") == 1
