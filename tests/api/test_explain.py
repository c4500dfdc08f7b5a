import json
import linecache

import numpy as np
import pytest

import varjit


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def summarise(x, labels):
    kinds = np.unique(labels)
    waves = np.sin(x) ** 2
    return waves.sum() * len(kinds)


def smooth(u, steps):
    for _ in range(steps):
        mixed = np.roll(u, 1) + np.roll(u, -1)
        u[:] = mixed / 2
    return u


def running(x):
    out = np.zeros_like(x)
    for i in range(1, len(x)):
        out[i] = 0.5 * out[i - 1] + x[i]
    return out


def lines(sources):
    return [linecache.getline(*source).strip() for source in sources]


def test_explain_maps_lines_to_kernels_and_compiles_nothing_for_later():
    fast = varjit.jit(softmax)
    explanation = fast.explain(np.ones((64, 256)))
    assert explanation.compiled and explanation.reason is None and not explanation.host_calls
    (kernel,) = explanation.kernels
    assert [line[:8] for line in lines(sorted(kernel.sources))] == ["e = np.e", "return e"]
    assert kernel.lanes > 1 and explanation.temporary_bytes < 64 * 256 * 8
    assert "1 kernel, 0 host calls" in str(explanation) and "e = np.exp(x - x.max" in str(explanation)
    assert "trace" in explanation.stage_seconds and len(explanation.stage_seconds) > 1
    assert (
        "define" in explanation.llvm_ir and "varjit_program" in explanation.assembly and explanation.loop_ir
    )
    assert tuple(fast.cache_info()) == (0, 0, 0)


def test_explain_points_at_a_host_call():
    explanation = varjit.jit(summarise).explain(np.ones(100), np.array([4, 7]))
    assert "kinds = np.unique(labels)" in lines(call.source for call in explanation.host_calls)
    assert "host call" in str(explanation) and "kinds = np.unique(labels)" in str(explanation)


def test_explain_changes_no_argument_and_gives_bytes_for_this_call():
    fast = varjit.jit(smooth, strict=True)
    for size in (5000, 6000):
        fast(np.ones(size), 9)
    u = np.arange(7000.0)
    explanation = fast.explain(u, 9)
    assert (u == np.arange(7000)).all()
    assert u.nbytes <= explanation.temporary_bytes <= 3 * u.nbytes
    assert any("5000" in reason and "6000" in reason for reason in explanation.recompilations)


def test_explain_says_why_a_loop_is_serial():
    notes = varjit.jit(running).explain(np.ones(1_000_000)).notes
    assert lines(note.source for note in notes if "serial" in note.text) == ["for i in range(1, len(x)):"]


def test_explain_gives_the_reason_for_running_in_python():
    explanation = varjit.jit(lambda a, b: a + b).explain(np.ones(3), np.ones(4))
    assert not explanation.compiled and "ValueError" in explanation.reason and not explanation.kernels
    with pytest.raises(varjit.CompileError, match="no compiled code"):
        _ = explanation.assembly


def test_explaining_a_bound_method_asks_for_its_instance():
    class Model:
        @varjit.jit
        def step(self, x):
            return x + np.ones(2)

    assert Model().step.explain(np.ones(2)).reason.endswith("Pass the instance first.")
    assert "instance" not in Model.step.explain(Model(), np.ones(3)).reason


def test_profile_accounts_for_kernels_and_host_calls(tmp_path):
    x, labels = np.linspace(0, 1, 100_000), np.array([4, 7, 4])
    profile = varjit.jit(summarise).profile(x, labels)
    assert profile.result == pytest.approx(summarise(x, labels))
    by_line = {line: step for step in profile.steps for line in lines(step.sources)}
    assert by_line["kinds = np.unique(labels)"].name.startswith("host call")
    waves = by_line["waves = np.sin(x) ** 2"]
    assert waves.runs == 1 and x.nbytes <= waves.bytes < 2 * x.nbytes and waves.operations >= 3 * x.size
    assert profile.seconds == pytest.approx(sum(step.seconds for step in profile.steps))
    assert "GFLOP/s" in str(profile) and "waves = np.sin(x) ** 2" in str(profile)

    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (event,) = [event for event in events if event["name"] == waves.name]
    assert event["ph"] == "X" and event["dur"] == pytest.approx(waves.seconds * 1e6)


def test_profile_is_one_call_and_counts_runs_in_a_loop():
    ours, theirs = np.arange(5000.0), np.arange(5000.0)
    fast = varjit.jit(smooth)
    profile = fast.profile(ours, 30)
    assert profile.result is ours and (ours == smooth(theirs, 30)).all()
    assert max(step.runs for step in profile.steps) == 30
    assert "varjit_profile" not in fast.explain(ours, 30).llvm_ir


def test_profile_refuses_specs_and_calls_that_run_in_python():
    with np.errstate(all="raise"), pytest.raises(varjit.CompileError, match="errstate"):
        varjit.jit(softmax).profile(np.ones(3))
    with pytest.raises(TypeError, match="real arguments"):
        varjit.jit(softmax).profile(varjit.Spec((3, 4)))
