"""format_2.vj is kept for good. If this fails, mend the reader: files like it are in users' hands."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import varjit
from support import format_2
from support.format_2 import Spring, arguments, everything

FIXTURE = Path(__file__).with_name("format_2.vj")
NOTES = {"differentiate_as", "length", "support", "custom", "no_derivative", "recompute"}


@pytest.fixture(scope="module")
def loaded():
    return varjit.load(FIXTURE)


def test_it_holds_what_the_format_added(loaded):
    assert FIXTURE.read_bytes()[8:16] == (2).to_bytes(8, "little")
    assert {op.name for op in loaded.graph.ordered_ops()} >= NOTES and loaded.graph.unshared


def test_it_gives_numpys_result(loaded):
    assert_allclose(loaded(*arguments()), everything(*arguments()), rtol=1e-12)


def test_it_has_the_originals_gradient(loaded):
    found = varjit.grad(loaded)(*arguments())
    assert np.isfinite(found).all()
    assert_allclose(found, varjit.grad(everything)(*arguments()), rtol=1e-12)
    with pytest.raises(varjit.CompileError, match="needs Python"):
        varjit.grad(loaded, 2)(*arguments())


def test_it_refuses_other_code(loaded, monkeypatch):
    class Slack(Spring):
        def energy(self, x):
            return 0.0

    *arrays, function, spring = arguments()
    with pytest.raises(ValueError, match="function"):
        loaded(*arrays, np.tanh, spring)
    with pytest.raises(ValueError, match="energy"):
        loaded(*arrays, function, Slack(3.0))
    monkeypatch.setattr(format_2, "GAIN", 2.0)
    with pytest.raises(ValueError, match="function"):
        loaded(*arrays, function, spring)


def test_it_refuses_an_overlap_that_its_gradient_would_hide(loaded):
    x, _, *others = arguments()
    with pytest.raises(ValueError, match="overlap"):
        loaded(x, x, *others)


def test_its_stale_machine_code_is_passed_over():
    assert_allclose(varjit.load(FIXTURE, native=True)(*arguments()), everything(*arguments()), rtol=1e-12)
