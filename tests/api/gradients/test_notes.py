"""A graph carries what its derivative needs, so a loaded one has the original's, and none pays for it."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import varjit
from varjit.export import container

X = np.array([[0.0, 1], [2, 0.5], [1, 1]])


def reloaded(tmp_path, function, *args, format=container.FORMAT):
    varjit.export(function, *args).save(tmp_path / "f.vj")
    if format == 1:
        manifest, blobs = container.unpack(tmp_path / "f.vj")
        del manifest["graph"]["unshared"]
        header, *rest = container.pack(manifest, blobs)
        (tmp_path / "f.vj").write_bytes(
            b"".join([header[:8], format.to_bytes(8, "little"), header[16:], *rest])
        )
    return varjit.load(tmp_path / "f.vj")


@varjit.custom_op(infer=lambda x: x, scalar=np.floor, derivative=lambda g, y, x: g * np.cumsum(x, axis=0))
def stepped(x):
    return np.floor(x)


@varjit.checkpoint
def layer(x):
    return np.tanh(np.tanh(x) @ x.T)


def distances(x):
    return np.linalg.norm(x[:, None] - x, axis=-1).sum()


FUNCTIONS = [
    distances,
    lambda x: x.std(axis=1).sum() + np.nanstd(x[2]) + np.linalg.norm(x[2] - 1, 3),
    lambda x: np.sum((x + 1) ** x[1, 1]) + np.sum((x + 1j) ** float(x[1, 1])).real,
    lambda x: np.dot(x[0, 0], x).sum() + np.interp(x[0, 1], [0, 1, 2], [0, 3, 7]),
    lambda x: np.sum(np.sinc(x) * stepped(x)),
    lambda x: np.sum(varjit.grad(lambda y: np.sum(y * y * x))(x + 1)),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_loaded_function_has_the_gradient_of_the_original(tmp_path, function):
    found = varjit.grad(reloaded(tmp_path, function, X))(X)
    assert np.isfinite(found).all()
    assert_allclose(found, varjit.grad(function)(X), rtol=1e-13)


def test_a_loaded_function_keeps_its_checkpoints(tmp_path):
    gradient = varjit.grad(reloaded(tmp_path, lambda x: layer(x).sum(), X))
    assert "recomputes this checkpoint" in str(gradient.explain(X))


@pytest.mark.parametrize(
    ("function", "plain"),
    [
        (distances, lambda x: np.sqrt(((d := x[:, None] - x) * d).sum(-1)).sum()),
        (lambda x: layer(x) + 1, lambda x: np.tanh(np.tanh(x) @ x.T) + 1),
        (lambda x: stepped(x) + 1, lambda x: np.floor(x) + 1),
    ],
)
def test_notes_leave_no_trace_in_compiled_code(function, plain):
    noted, bare = ([op.name for op in varjit.trace(f, X).optimise().ordered_ops()] for f in (function, plain))
    assert noted == bare
    assert len(varjit.jit(function).explain(X).kernels) == len(varjit.jit(plain).explain(X).kernels)


def test_the_value_is_numpys_where_numpy_takes_a_shortcut():
    value, slope = varjit.value_and_grad(lambda p: np.dot(p, np.array([1.0, -2]))[1])(0.0)
    assert (value, np.signbit(value), slope) == (0, False, -2)


@varjit.custom_op(infer=lambda x: x)
def doubled(x):
    return 2 * x


def failing(g, y, x):
    raise ValueError("not written yet")


def test_a_derivative_that_fails_stops_only_a_gradient():
    op = varjit.custom_op(np.exp, infer=lambda x: x, scalar=np.exp, derivative=failing)
    assert_allclose(varjit.jit(lambda x: op(x), strict=True)(X), np.exp(X))
    with pytest.raises(varjit.CompileError, match="failing cannot give a derivative: not written yet"):
        varjit.grad(lambda x: op(x).sum())(X)


def test_a_derivative_in_python_is_neither_run_nor_exported_with_its_op(tmp_path):
    op = varjit.custom_op(
        np.square, infer=lambda x: x, scalar=np.square, derivative=lambda g, y, x: g * doubled(x)
    )

    def total(x):
        return op(x).sum()

    assert not varjit.jit(total, strict=True).explain(X).host_calls
    assert_array_equal(varjit.grad(total)(X), 2 * X)
    loaded = reloaded(tmp_path, total, X)
    assert loaded(X) == total(X)
    with pytest.raises(varjit.CompileError, match="needs Python"):
        varjit.grad(loaded)(X)


@varjit.custom_op(
    infer=lambda x: x, scalar=lambda x: np.exp(2 * x), derivative=lambda g, y, x: 2 * g * grown(x)
)
def grown(x):
    return np.exp(2 * x)


def test_a_derivative_may_use_its_own_op():
    assert varjit.grad(varjit.grad(varjit.grad(grown)))(0.0) == 8


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sqrt(((x[:, None] - x) ** 2).sum(-1)).sum(),
        lambda x: np.sqrt(x.var(axis=1)).sum(),
        lambda x: np.where(x[0, 0] == 0, 0, x[0, 0] * x).sum(),
    ],
    ids=["norm", "std", "dot"],
)
def test_format_1_refuses_a_gradient_that_could_be_wrong(tmp_path, function):
    """These are the ops that it holds for those functions."""
    loaded = reloaded(tmp_path, function, X, format=1)
    assert loaded(X) == pytest.approx(function(X))
    with pytest.raises(varjit.CompileError, match=r"format 1.*Export it again"):
        varjit.grad(loaded)(X)


def test_format_1_gives_any_other_gradient(tmp_path):
    loaded = reloaded(
        tmp_path, lambda x, y: np.sum(np.sqrt(x + 1)) * np.sqrt(np.sum(y * y)), X, X + 1, format=1
    )
    assert_allclose(varjit.grad(loaded)(X, X + 1), 0.5 / np.sqrt(X + 1) * np.linalg.norm(X + 1))


def test_the_gradient_inside_the_format_1_fixture_is_not_differentiated_again():
    graph = varjit.load(Path(__file__).parents[1] / "export" / "format_1.vj").graph
    refused = {op.inputs[0] for op in graph.ordered_ops() if op.name == "no_derivative"}
    products = {op.outputs[0] for op in graph.ordered_ops() if op.name == "chain_multiply"}
    assert products and products <= refused
