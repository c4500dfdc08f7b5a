"""Random programs over Python objects behave the same when decorated.

`python -m support.programs --objects` runs many more of them.
"""

import contextlib
import random

import pytest

from support.programs.objects import comparison
from support.programs.objects.state import ObjectProgram
from support.programs.objects.writer import write_program
from support.programs.reducer import reduce
from support.programs.worker import Worker
from varjit.tracer import gains


@pytest.mark.parametrize(
    ("system", "eager", "seeds"), [("evaluator", True, range(50)), ("native", False, range(50, 60))]
)
def test_generated_programs_agree_and_most_run_compiled_code(system, eager, seeds):
    compiled = 0
    with contextlib.closing(Worker(eager=eager)) as worker:
        for seed in seeds:
            verdict = worker.compare(program := write_program(random.Random(seed)), [system])
            assert not verdict.mismatch, "{1}\n{0}".format(*reduce(program, verdict, worker))
            compiled += not verdict.fallback
    assert compiled > len(seeds) / 2


@pytest.mark.parametrize(
    ("body", "impostor", "kind"),
    [
        ("return 1", "return True", "state"),
        ("return items", "return [*items]", "state"),
        ("return x[1:]", "return x[1:].copy()", "state"),
        ("return {1: 2, 3: 4}", "return {3: 4, 1: 2}", "state"),
        ("box.partner.values[2] += 1", "pass", "state"),
        ("Box.rate = 4", "pass", "state"),
        ("note(1), note(2)", "note(2), note(1)", "state"),
        ("print(1)", "pass", "state"),
        ("box.count = 2; witness()", "witness(); box.count = 2", "state"),
        ("np.random.rand()", "pass", "state"),
        ("random.random()", "pass", "state"),
        ("return counting()", "step = counting(); step(1); return step", "state"),
        ("yield 1", "yield 2", "state"),
        ("box.count = 2; x[99]", "x[99]", "state"),
        ("x[99]", "pass", "NoneType for IndexError"),
    ],
)
def test_each_kind_of_difference_is_noticed(monkeypatch, body, impostor, kind):
    def verdict_on(other):
        source = f"box, items = Box(1), [1]\ndef f(x):\n    {body}\ndef impostor(x):\n    {other}"
        return comparison.compare(ObjectProgram(source, ("arguments = [reals(1)]",)), ["evaluator"])

    def substitute(function):
        function.__code__ = function.__globals__["impostor"].__code__
        return function

    monkeypatch.setattr(comparison, "jit", substitute)
    assert not verdict_on(body).mismatch
    assert verdict_on(impostor).mismatch == f"evaluator: {kind}"


def test_an_internal_error_is_a_difference_although_python_gives_the_answer(monkeypatch):
    monkeypatch.setattr(gains, "entry_cost", lambda trace: 1 / 0)
    program = ObjectProgram("def f(x):\n    return x * 2", ("arguments = [reals(1)]",))
    assert "internal error" in comparison.compare(program, ["evaluator"]).mismatch
