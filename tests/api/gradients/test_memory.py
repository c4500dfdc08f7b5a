"""What is kept for the backward pass, and what is computed again."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import varjit

STATE = np.linspace(0.1, 0.9, 500)


def report(gradient, *args):
    explanation = gradient.explain(*args)
    assert explanation.compiled, explanation.reason
    return explanation.temporary_bytes, str(explanation)


def running(x):
    for i in range(1, len(x)):
        x[i] = np.sin(x[i - 1] * x[i])
    return x.sum()


def relaxing(x):
    for i in range(len(x)):
        x[i] = np.mean(np.sin(x * x[i]))
    return x.sum()


@pytest.mark.parametrize("function", [running, relaxing])
def test_a_step_that_writes_one_element_does_not_save_the_array(function):
    held, text = report(varjit.grad(function), STATE)
    assert held < 8 * STATE.nbytes
    assert "each step saves float64" in text and "float64[" not in text


def solver(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) + 0.001 * np.sin(u[1:-1])
    return np.sum(u * u)


@pytest.mark.parametrize(("steps", "states"), [(10_000, 1000), (997, 45)])
def test_a_budget_puts_checkpoints_along_a_loop(steps, states):
    budget = states * STATE.nbytes
    free, bounded = varjit.grad(solver), varjit.grad(solver, memory_budget=budget)
    assert report(free, STATE, steps)[0] > 0.99 * steps * STATE.nbytes
    held, text = report(bounded, STATE, steps)
    assert held <= budget
    assert re.search(r"peaks at [\d,]+ bytes", text) and "keeps its state every" in text
    assert_allclose(bounded(STATE, steps), free(STATE, steps), rtol=1e-10)


def test_a_budget_that_is_ample_recomputes_no_loop_and_holds_for_longer_calls():
    gradient = varjit.grad(solver, memory_budget=200 * STATE.nbytes)
    assert "keeps its state" not in report(gradient, STATE, 100)[1]
    gradient(STATE, 100), gradient(STATE, 101)
    assert report(gradient, STATE, 5000)[0] <= 200 * STATE.nbytes


def test_a_budget_that_cannot_be_met_names_one_that_can():
    with pytest.raises(
        varjit.CompileError, match=r"test_memory.py:\d+: memory_budget=1,000 cannot"
    ) as caught:
        varjit.grad(solver, memory_budget=1000)(STATE, 100)
    least = int(re.search(r"needs ([\d,]+)", str(caught.value))[1].replace(",", ""))
    assert report(varjit.grad(solver, memory_budget=least), STATE, 100)[0] <= least


def decay(u, duration):
    while duration > 0:
        u, duration = u - 0.01 * u * u, duration - 1
    return u.sum()


def test_a_budget_bounds_a_while_loop():
    state = STATE[:4]
    bounded = varjit.grad(decay, memory_budget=100_000)
    assert report(bounded, state, 1.0)[0] <= 100_000
    assert_allclose(bounded(state, 9000.0), varjit.grad(decay)(state, 9000.0))
    with pytest.raises(MemoryError, match=r"test_memory.py:\d+: this loop takes 2000000 steps"):
        bounded(state, 2e6)


def timed(u, duration):
    for step in range(int(duration / 0.5)):
        if step % 5000 == 0:
            print("step", step)
        u = u - 0.01 * u * u
    return u.sum()


def test_a_budget_bounds_a_loop_whose_count_is_computed_and_that_prints(capsys):
    bounded = varjit.grad(timed, memory_budget=100_000)
    assert_allclose(bounded(STATE[:4], 4500.0), varjit.grad(decay)(STATE[:4], 9000.0))
    assert capsys.readouterr().out == "step 0\nstep 5000\n"
    with pytest.raises(MemoryError, match="takes 2000000 steps"):
        bounded(STATE[:4], 1e6)


def block(x, layers):
    for weights in layers:
        x = np.tanh(x @ weights)
    return x


def network(layers, x):
    return block(x, layers).sum()


def network_of_checkpoints(layers, x):
    for start in (0, 3, 6):
        x = varjit.checkpoint(block)(x, layers[start : start + 3])
    return x.sum()


def test_layers_are_recomputed_by_hand_or_by_budget():
    random = np.random.default_rng(0)
    layers, x = list(random.normal(size=(9, 40, 40)) / 6), random.normal(size=(400, 40))
    free = varjit.grad(network)
    most, expected = report(free, layers, x)[0], free(layers, x)
    budget = 9 * x.nbytes
    for gradient in (varjit.grad(network_of_checkpoints), varjit.grad(network, memory_budget=budget)):
        held, text = report(gradient, layers, x)
        assert held <= budget < most and "recomputes this checkpoint" in text
        assert_allclose(gradient(layers, x), expected, atol=1e-10)
