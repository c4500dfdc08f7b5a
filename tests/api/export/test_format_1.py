"""format_1.vj is kept for good. If this fails, mend the reader: files like it are in users' hands."""

from pathlib import Path

import pytest

import varjit
from support.format_1 import arguments, everything
from varjit.measuring.agreement import first_difference, leaves, numbers

FIXTURE = Path(__file__).with_name("format_1.vj")


@pytest.fixture(scope="module")
def loaded():
    return varjit.load(FIXTURE, native=False)


@pytest.mark.parametrize("changes", [{}, {"n": 9, "steps": 0, "first": -1.0}])
def test_it_gives_numpys_results(loaded, changes):
    mine, theirs = arguments(**changes), arguments(**changes)
    got, want = (loaded(*mine, mode="fast"), mine), (everything(*theirs, mode="fast"), theirs)
    assert [(path, type(leaf)) for path, leaf in leaves(got, "")] == [
        (path, type(leaf)) for path, leaf in leaves(want, "")
    ]
    assert first_difference(numbers(want, ""), numbers(got, ""), 1e-12) is None
    assert got[0]["fixed"] == want[0]["fixed"] and got[0]["arrays"].same is mine[0]


def test_it_raises_as_it_did(loaded):
    with pytest.raises(ValueError, match=r"steps is \{negative\}"):
        loaded(*arguments(steps=-1), mode="fast")
    with pytest.raises(ValueError, match="mode is 'slow' but must be 'fast'"):
        loaded(*arguments(), mode="slow")


def test_its_stale_machine_code_is_passed_over():
    assert sum(varjit.load(FIXTURE, native=True).cache_info()) == 1
