"""Past a stated limit, a call runs in Python and says why."""

import re
from pathlib import Path

import numpy as np
import pytest

import varjit
from varjit import specialisations
from varjit.tracer import hints


def deep(x, depth=hints.MAX_DEPTH + 5):
    return deep(x + 1, depth - 1) if depth else x


def wide(x):
    return x + sum(PARTS)


PARTS = [np.ones(2)] * (hints.MAX_ITEMS + 1)
LONG = f"lambda x: [x + k for k in range({hints.MAX_UNROLLED + 1})][-1]"


@pytest.mark.parametrize(
    "function, limit", [(deep, hints.MAX_DEPTH), (eval(LONG), hints.MAX_UNROLLED), (wide, hints.MAX_ITEMS)]
)
def test_past_a_limit_the_reason_names_it(function, limit):
    f = varjit.jit(function)
    with pytest.warns(varjit.FallbackWarning, match=f"{limit}|{limit:,}"):
        assert f(np.zeros(2)).tolist() == function(np.zeros(2)).tolist()


def test_the_manual_states_the_limits():
    page = (Path(__file__).parents[2] / "docs" / "production.md").read_text()
    stated = [int(number.replace(",", "")) for number in re.findall(r"\| ([\d,]+) \|$", page, re.MULTILINE)]
    limits = [hints.MAX_OPS, hints.MAX_STEPS, hints.MAX_DEPTH, hints.MAX_UNROLLED, hints.MAX_ITEMS]
    assert stated == [*limits, specialisations.MAX_SPECIALISATIONS]
