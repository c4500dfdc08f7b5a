import copy
import math
import pickle

import numpy as np
import pytest

import varjit

X = np.linspace(-3, 3, 50)


def compiled(function):
    return varjit.jit(function, strict=True)


def host_calls(function, *args):
    return [call.name for call in varjit.jit(function).explain(*args).host_calls]


def test_a_host_call_runs_in_place_on_real_values():
    seen = []

    class Log:
        @varjit.host_call
        def note(self, step, u):
            seen.append((step, type(u), u.sum()))

    def halve(u, log):
        for step in range(20):
            u /= 2
            log.note(step, u)

    assert host_calls(halve, np.ones(2), Log()) == ["note"] and not seen
    compiled(halve)(np.ones(2), Log())
    assert seen == [(step, np.ndarray, 2.0**-step) for step in range(20)]


@varjit.custom_op(infer=lambda x, width=2: ((x.shape[0] - width + 1,), x.dtype))
def windows(x, width=2):
    return np.array([sorted(x[i : i + width])[-1] for i in range(len(x) - width + 1)])


def test_inference_keeps_the_code_after_an_op_compiled_for_every_size():
    def function(x):
        return np.exp(windows(x, width=3) - x[2:]).sum() + windows(x)[0]

    fast = varjit.jit(function, strict=True, cache=False)
    for size in (50, 40, 30, 20):
        assert fast(X[:size]) == pytest.approx(function(X[:size]))
    assert fast.cache_info().compiles == 2 and host_calls(function, X) == ["windows", "windows"]


def test_inference_that_compares_sizes():
    @varjit.custom_op(infer=lambda x: ((min(x.shape[0], 5),), x.dtype))
    def head(x):
        return x[:5]

    fast = compiled(lambda x: head(x) * 2)
    assert [len(fast(X[:size])) for size in (9, 7, 3)] == [5, 5, 3]
    assert not np.shares_memory(head(X), X)


def test_unknown_sizes_and_several_results():
    @varjit.custom_op(infer=lambda x: [((None,), x.dtype), ((), np.int64)])
    def positives(x):
        return x[x > 0], int((x > 0).sum())

    def mean(x):
        kept, count = positives(x)
        return (2 * kept).sum() / count

    assert compiled(mean)(X) == pytest.approx(mean(X)) and host_calls(mean, X) == ["positives"]


def test_inference_may_answer_unknown():
    shifted = varjit.custom_op(lambda x: x + 1, infer=lambda x: None)
    assert (compiled(lambda x: shifted(2 * x))(X) == 2 * X + 1).all()
    assert host_calls(lambda x: shifted(x), X) == ["<lambda>"]


@varjit.host_call
def doubled(x):
    return 2 * x


@varjit.custom_op(infer=copy.copy)
def halved(x):
    return x / 2


def test_marked_functions_pickle_though_their_names_are_taken():
    first, second = pickle.loads(pickle.dumps((doubled, halved)))
    assert (compiled(lambda x: first(second(x)))(X) == X).all()


@pytest.mark.parametrize("wrap", [lambda function: function, compiled])
def test_a_result_that_contradicts_inference(wrap):
    @varjit.custom_op(infer=lambda x: x)
    def shorten(x):
        return x[1:].astype(np.float32)

    with pytest.raises(TypeError, match=r"shorten returned float32\[49\], but its infer gave float64\[50\]"):
        wrap(lambda x: shorten(x) + 1)(X)


def test_malformed_definitions():
    with pytest.raises(TypeError, match="infer returned 'float64'"):
        compiled(lambda x, op: op(x))(X, varjit.custom_op(np.sin, infer=lambda x: "float64"))
    with pytest.raises(TypeError, match="needs infer"):
        varjit.custom_op(np.sin, scalar=math.sin)
    total = varjit.custom_op(lambda x: x.sum(), infer=lambda x: ((), x.dtype), scalar=lambda x: x)
    with pytest.raises(varjit.CompileError, match=r"gives the shape \[50\], but its infer gave \[\]"):
        compiled(lambda x: total(x))(X)


def root_element(x, floor):
    if x < floor:
        return 0.0
    return math.sqrt(x)


@varjit.custom_op(infer=lambda x, floor: x, scalar=root_element)
def root(x, floor):
    return np.sqrt(np.where(x < floor, 0, x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_scalar_form_fuses_with_its_neighbours(dtype):
    def function(x, floor):
        return root(x + 1, floor) * 2

    x, floor = np.linspace(-3, 3, 6000, dtype=dtype).reshape(100, 60), np.linspace(0, 1, 60)
    np.testing.assert_array_equal(compiled(function)(x, floor), function(x, floor), strict=True)
    explanation = compiled(function).explain(x, floor)
    assert not explanation.host_calls and explanation.temporary_bytes == 0
    assert any(
        {"add", "sqrt", "multiply"} <= {op.name for op in kernel.ops} for kernel in explanation.kernels
    )


def test_a_scalar_forms_errors_count_only_where_it_gets_that_far():
    fast = compiled(lambda x, floor: root(x, floor))
    assert fast(X, 0.0)[0] == 0
    with pytest.raises(ValueError, match="math domain"):
        fast(X, -1.0)


def test_a_scalar_form_with_a_loop():
    def steps(n):
        count = 0
        while n > 1:
            n, count = n // 2 if n % 2 == 0 else 3 * n + 1, count + 1
        return count

    collatz = varjit.custom_op(np.vectorize(steps, [np.int64]), infer=lambda n: n, scalar=steps)
    n = np.arange(1, 61).reshape(6, 10)
    assert (compiled(lambda n: collatz(n.T))(n) == collatz(n.T)).all()
    assert host_calls(lambda n: collatz(n), n) == []


def test_an_op_in_a_function_with_no_source():
    names = {"root": root, "table": {"op": windows}}
    function = eval("lambda x: root(x, 0.5) + table['op'](x, 1)", names)
    assert (compiled(function)(X) == function(X)).all() and host_calls(function, X) == ["windows"]


@pytest.mark.parametrize("scalar", [None, lambda x, step: np.floor(x / step) * step])
def test_a_derivative_is_used_in_place_of_the_forms(scalar):
    @varjit.custom_op(infer=lambda x, step: x, scalar=scalar, derivative=lambda g, y, x, step: (g, None))
    def quantise(x, step):
        return np.floor(x / step) * step

    gradient = varjit.grad(lambda x: (quantise(x, 0.5) ** 2).sum())(X)
    np.testing.assert_allclose(gradient, 2 * quantise(X, 0.5))
