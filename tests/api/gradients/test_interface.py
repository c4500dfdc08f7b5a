"""What `grad`, `value_and_grad` and `vjp` take and give, alone and inside other transforms."""

import collections
import dataclasses
import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import varjit
from support.differences import assert_matches_differences

X = np.array([0.5, -1.0, 2.0])
Pair = collections.namedtuple("Pair", "first second")


def cube(x):
    return np.sum(x**3)


def test_containers_keep_their_structure_types_and_order():
    @dataclasses.dataclass
    class Model:
        weights: np.ndarray
        scale: float

    def loss(tree, model):
        total = cube(tree["a"][0]) * tree["a"][1] + tree["b"].first * tree["b"].second
        return total + model.scale * cube(model.weights)

    matrix = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    tree = {"a": [X.astype(np.float32), 2.0], "b": Pair(np.float32(3), np.array(4.0)), "c": None, "d": X}
    first, second = varjit.grad(loss, (0, -1))(tree, Model(matrix, 2.0))
    assert_array_equal(first["a"][0], (6 * X**2).astype(np.float32), strict=True)
    assert (type(first["a"][1]), first["a"][1]) == (float, cube(X))
    assert first["b"] == Pair(4, 3) and list(map(type, first["b"])) == [np.float32, np.ndarray]
    assert first["c"] is None and not first["d"].any()
    assert_allclose(second.weights, 6 * matrix**2)
    assert second.weights.flags.f_contiguous and second.scale == cube(matrix)


def test_aux_and_keywords():
    def loss(x, *, power):
        return np.sum(x**power), {"largest": x.argmax(), "name": "loss"}

    (value, aux), gradient = varjit.value_and_grad(loss, has_aux=True)(X, power=2)
    assert (value, aux) == (5.25, {"largest": 2, "name": "loss"})
    assert_array_equal(gradient, 2 * X)
    assert varjit.grad(loss, has_aux=True)(X, power=2)[1] == aux


def test_no_argument_changes():
    class Solver:
        def __init__(self):
            self.state = np.ones(3)

    def loss(x, scratch, solver, log):
        scratch[:] = x
        x *= scratch
        solver.state += x
        log.append(1)
        return solver.state.sum()

    x, scratch, solver, log = X.copy(), np.zeros(3), Solver(), []
    x.flags.writeable = False
    assert_array_equal(varjit.grad(loss)(x, scratch, solver, log), 2 * X)
    assert not scratch.any() and (solver.state == 1).all() and not log


def test_one_array_in_two_roles_is_differentiated_in_one():
    assert_array_equal(varjit.grad(lambda a, b: a @ b + a @ X)(X, X), 2 * X)


def test_captured_values_are_fresh_and_effects_happen_once(capsys):
    weights, calls = np.ones(100), np.zeros(1)

    def loss(x):
        calls[0] += 1
        total = weights.sum() * x
        while total < 1000:
            print("step")
            total *= 4
        return total

    gradient = varjit.grad(loss)
    assert gradient(1.0) == 1600
    weights *= 5
    assert gradient(1.0) == 2000
    assert calls[0] == 2 and capsys.readouterr().out == "step\n" * 3


def test_random_draws_in_a_loop_are_saved():
    def walk(x, random):
        for _ in range(10):
            x = x * random.normal()
        return x

    value, slope = varjit.value_and_grad(walk)(2.0, np.random.default_rng(0))
    assert_allclose([value, 2 * slope], walk(2.0, np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: np.where(x > 0, np.sqrt(x), 0).sum(), [-1, 0, 4], [0, 0, 0.25]),
        (lambda x: np.where(x > 0, x * np.log(x) + 1 / x, 0).sum(), [-1, 0, 1], [0, 0, 0]),
        (lambda x: np.sqrt(np.maximum(x, 0)).sum() + np.abs(x).sum(), [-1, 1, 4], [-1, 1.5, 1.25]),
        (lambda x: x.max() + np.minimum(x[0], x[1]), [3, 3, 1], [1, 1, 0]),
        (lambda x: np.nansum(x * x) + np.nanmax(x), [np.nan, 1, 2], [0, 2, 5]),
        (lambda x: np.sum(x ** np.array([0.0, 1.5, 2]) + np.abs(x) + np.floor(x)), [0, 0, 0], [0, 0, 0]),
    ],
)
def test_branches_not_taken_and_ties(function, x, expected):
    assert_array_equal(varjit.grad(function)(np.array(x, float)), expected)


@pytest.mark.parametrize(
    "length",
    [
        np.linalg.norm,
        np.std,
        np.nanstd,
        lambda x: np.linalg.norm(x, 3) + np.linalg.norm(x, 0.5) + np.linalg.norm(1j * x),
        lambda x: np.sum(np.linalg.norm(np.outer(x, X), axis=1) + np.outer(x, X).std(axis=0)),
    ],
)
def test_a_length_of_zero_has_a_gradient_of_zero(length):
    gradient = varjit.value_and_grad(length)
    assert_array_equal(gradient(np.zeros(3))[1], np.zeros(3))
    value, slope = gradient(X)
    assert_allclose([value, slope @ X], length(X))  # Each is proportional to the scale of x.


@pytest.mark.parametrize(
    ("function", "at"),
    [
        (lambda p: np.sum((X + 3 + p) ** p), 0.5),
        (lambda p: np.sum((X + 1j) ** p).real, 0.5),
        (lambda p: np.dot(p, X).sum(), 0.0),
        (lambda p: np.interp(p, [0, 1, 2], [0, 3, 6]), 1.0),
        (lambda p: np.gradient(X, np.array([0, 1 + p, 2]))[1], 0.0),
    ],
)
def test_a_value_for_which_numpy_takes_a_shortcut(function, at):
    value, slope = varjit.value_and_grad(function)(at)
    assert_allclose(value, function(at), rtol=1e-14)
    assert_matches_differences(function, [at], {0: slope})


def test_second_derivatives():
    def root(x):
        return np.where(x > 0, x * np.sqrt(x), 0)[()]

    curvature = varjit.grad(varjit.grad(root))
    assert (curvature(4.0), curvature(-1.0)) == (0.375, 0)
    assert_allclose(varjit.grad(lambda x, v: varjit.grad(cube)(x) @ v)(X, X + 1), 6 * X * (X + 1))


def test_inside_jit_with_a_closure_and_a_constant():
    @varjit.jit(strict=True)
    def descend(x, target):
        def distance(point):
            return np.sum((point - target) ** 2)

        for _ in range(30):
            x -= 0.25 * varjit.grad(distance)(x)
        return varjit.grad(np.sin)(0.0)

    x = np.zeros(3)
    assert descend(x, X) == 1
    assert_allclose(x, X, rtol=1e-8)
    assert not descend.explain(x, X).host_calls


def test_without_source():
    names = {"np": np, "varjit": varjit}
    exec("def f(x): return np.sum(x * x)\ndef g(x): return varjit.grad(f)(x) + 1", names)
    assert_array_equal(varjit.grad(names["f"])(X), 2 * X)
    assert_array_equal(varjit.jit(names["g"], strict=True)(X), 2 * X + 1)


def powers(x):
    for i in range(1, len(x)):
        x[i] *= x[i - 1]
    return x


def test_exported_for_any_length(tmp_path):
    gradient = varjit.grad(lambda x: powers(x)[-1])
    varjit.export(gradient, varjit.Spec(("n",), np.float64)).save(tmp_path / "gradient.vj")
    loaded = varjit.load(tmp_path / "gradient.vj")
    for x in (X, np.arange(1.0, 7)):
        assert_allclose(loaded(x), x.prod() / x)


def both(x, scale):
    return {"products": powers(x) * scale, "count": len(x), "positive": x[x > 0].sum()}


def test_vjp_from_python_is_independent_of_later_changes():
    for length in (3, 4, 5):
        x = np.arange(1.0, length + 1)
        result, pullback = varjit.vjp(both, x, 2.0)
        products, expected = x.cumprod(), x.prod() / x
        assert_array_equal(result["products"], 2 * products)
        x[:] = result["products"][:] = 0
        for weight in (1, 3):
            of_x, of_scale = pullback(
                {"positive": 0.0, "count": None, "products": weight * np.eye(length)[-1]}
            )
            assert_allclose(of_x, 2 * weight * expected)
            assert of_scale == weight * products[-1]


def test_vjp_inside_jit_gives_a_jacobian():
    @varjit.jit(strict=True)
    def jacobian(x):
        _, pullback, aux = varjit.vjp(lambda x: (powers(x), 7), x, has_aux=True)
        return np.array([pullback(row)[0] for row in np.eye(len(x))]), aux

    x = np.arange(1.0, 7)
    rows, aux = jacobian(x)
    assert_allclose(rows, np.tril(np.outer(x.cumprod(), 1 / x)))
    assert aux == 7


def test_custom_op_in_a_loop():
    @varjit.custom_op(infer=lambda x, power: x, derivative=lambda g, y, x, power: (g * power * y / x, None))
    def raised(x, power):
        return np.array([value**power for value in x.tolist()])

    def loss(x):
        for _ in range(5):
            x = raised(x, 2) / x**0.5
        return x.sum()

    x = np.array([0.9, 1.1])
    assert_allclose(varjit.grad(loss)(x), 1.5**5 * x ** (1.5**5 - 1))


def test_stays_compiled_where_jit_would_not(monkeypatch):
    monkeypatch.setenv("VARJIT_DISABLE", "1")
    with np.errstate(all="raise"):
        assert_array_equal(varjit.grad(cube)(X), 3 * X**2)


def test_a_checkpoint_is_a_method_like_any_other():
    class Model:
        @varjit.checkpoint
        def loss(self, x):
            return cube(x)

    assert Model().loss(X) == cube(X) and list(inspect.signature(Model().loss).parameters) == ["x"]
    assert_array_equal(varjit.grad(Model().loss)(X), 3 * X**2)


def test_pickles():
    assert_array_equal(pickle.loads(pickle.dumps(varjit.grad(varjit.checkpoint(cube))))(X), 3 * X**2)
