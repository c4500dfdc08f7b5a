import numpy as np
import pytest

import varjit
from support.compiled import agree, check, random


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x, gain, bias):
    centred = x - x.mean(axis=-1, keepdims=True)
    return gain * centred / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) + bias


def attention(q, k, v):
    return softmax(q @ k.transpose(0, 2, 1)) @ v


def blur_twice(image, mode):
    for _ in range(2):
        p = np.pad(np.sqrt(image), 1, mode=mode)
        image = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]
    return image


def flux_step(h, u):
    flux = np.exp(h) * u
    return flux, h - (np.roll(flux, 1, 0) - np.roll(flux, -2, 0) + np.roll(flux, 1, 1))


X = random(600, 500)
ROW = 500 * 8

ONE_KERNEL = {
    "softmax": (softmax, [X], ROW),
    "layer norm": (layer_norm, [X, X[0], X[1]], ROW),
    "several outputs": (lambda x: (np.exp(x) + 1, np.exp(x) * x, np.exp(x).sum()), [X], 0),
    "transpose and gather": (lambda x, k: (x.T * 2)[k] + 1, [X, np.arange(500)[::-3]], 0),
    "split and concatenate": (lambda x: np.concatenate(np.split(np.sin(x), 2, 1)[::-1], 1), [X], 0),
    "pairwise distances": (lambda a: ((a[:, None] - a) ** 2).sum(-1).argmax(1), [X[:, :3].copy()], 8 * 600),
    "matrix-vector products": (lambda a, v: np.tanh(a @ v / 999) @ a, [X, X[0]], 64 * (ROW + 64)),
    "attention": (attention, list(random(3, 20, 40, 24) / 5), 2 * 40 * 40 * 8),
    "dense layers": (
        lambda x, w: np.maximum(x @ w, 1) @ w.T,
        [random(4000, 24), random(24, 64)],
        4000 * 64 * 4,
    ),
    "rolled stages": (flux_step, [X, X], 0),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel_with_no_full_size_temporary(name):
    function, arguments, most_bytes = ONE_KERNEL[name]
    explanation = check(function, *arguments)
    assert len(explanation.kernels) == 1
    assert explanation.temporary_bytes <= most_bytes


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap", "constant"])
def test_stencil_stages_are_right_at_borders_and_tiles_for_any_size(mode):
    jitted = varjit.jit(blur_twice, strict=True)
    for shape in [(600, 500), (333, 410), (2, 3), (7, 4000), (4000, 5)]:
        agree(jitted, blur_twice, random(*shape), mode)
    assert jitted.cache_info().fallbacks == 0


def test_stencil_stages_pass_only_tiles():
    assert check(blur_twice, X, "edge").temporary_bytes < X.nbytes / 4


def test_rolled_stages_are_right_for_any_size():
    jitted = varjit.jit(flux_step, strict=True)
    for shape in [(40, 30), (700, 600), (2, 2), (3, 50_000)]:
        agree(jitted, flux_step, random(*shape), random(*shape))


def test_a_refused_fusion_says_why():
    explanation = check(lambda x: np.exp(x) / np.exp(x).sum(), X)
    assert len(explanation.kernels) == 2
    assert any("needs a value computed from all" in note.text for note in explanation.notes)


def shortest_paths(distance):
    for k in range(len(distance)):
        distance[:] = np.minimum(distance, distance[:, k : k + 1] + distance[k, :])


def test_an_update_in_place_sets_aside_a_row_but_reads_the_column_as_it_goes():
    assert check(shortest_paths, random(100, 100)).loop_ir.count("f64[100, 1]") == 0


def test_a_selection_is_reduced_without_being_gathered():
    explanation = check(lambda x: (x[x > 1].sum(), (x[x > 1] ** 2).max(initial=0)), X)
    assert explanation.temporary_bytes == 0


def update_then_divide(x, y, a, b):
    x *= 2
    y += x * (a / b)


def test_writes_fuse_across_a_check_and_still_stop_at_it():
    assert len(check(update_then_divide, X, X, 1.0, 2.0).kernels) == 1
    x, y = X.copy(), X.copy()
    with pytest.raises(ZeroDivisionError):
        varjit.jit(update_then_divide, strict=True)(x, y, 1.0, 0.0)
    assert np.array_equal(x, 2 * X)
    assert np.array_equal(y, X)
