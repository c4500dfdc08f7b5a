"""Past a stated limit, a call runs in Python and says why."""

import re
from pathlib import Path

import numpy as np
import pytest

import varjit
from varjit import specialisations
from varjit.tracer import attempts


def deep(x, depth=attempts.MAX_DEPTH + 5):
    return deep(x + 1, depth - 1) if depth else x


def wide(x):
    return x + sum(PARTS)


PARTS = [np.ones(2)] * (attempts.MAX_ITEMS + 1)
LONG = f"lambda x: [x + k for k in range({attempts.MAX_UNROLLED + 1})][-1]"


@pytest.mark.parametrize(
    "function, limit", [(deep, attempts.MAX_DEPTH), (eval(LONG), attempts.MAX_UNROLLED), (wide, attempts.MAX_ITEMS)]
)
def test_past_a_limit_the_reason_names_it(function, limit):
    f = varjit.jit(function)
    with pytest.warns(varjit.FallbackWarning, match=f"{limit}|{limit:,}"):
        assert f(np.zeros(2)).tolist() == function(np.zeros(2)).tolist()


def test_the_manual_states_the_limits():
    page = (Path(__file__).parents[2] / "docs" / "production.md").read_text()
    stated = [int(number.replace(",", "")) for number in re.findall(r"\| ([\d,]+) \|$", page, re.MULTILINE)]
    limits = [attempts.MAX_OPS, attempts.MAX_STEPS, attempts.MAX_DEPTH, attempts.MAX_UNROLLED, attempts.MAX_ITEMS]
    assert stated == [*limits, specialisations.MAX_SPECIALISATIONS]
