import re
import traceback

import numpy as np
import pytest

import varjit
from support.shell import run_cells

X = np.zeros(3)


def pick(x, positions):
    doubled = x * 2
    return doubled[positions]


def positive(x, positions):
    assert x[0] > 0, "not positive"


def factor(x, positions):
    return np.linalg.cholesky(np.diag(x))


@varjit.host_call
def refuse(x):
    raise KeyError("refused")


def ask(x, positions):
    refuse(x)


def middle(helper, x, positions):
    return (lambda: helper(x, positions))()


def outer(helper, x, positions):
    x += 0  # With a write made, the error cannot come from a second run in Python.
    return middle(helper, x, positions)


def users_frames(error):
    frames = traceback.extract_tb(error.__traceback__)[1:]
    return [(frame.name, frame.lineno) for frame in frames if frame.filename == __file__]


@pytest.mark.parametrize(
    ("helper", "kind"),
    [(pick, IndexError), (positive, AssertionError), (factor, np.linalg.LinAlgError), (ask, KeyError)],
)
def test_a_traceback_has_the_calls_and_lines_that_the_interpreter_gives(helper, kind):
    jitted, found = varjit.jit(outer, strict=True), []
    for function in (outer, jitted):
        with pytest.raises(kind) as caught:
            function(helper, X, np.array([0, 7]))
        found.append(users_frames(caught.value))
    assert found[0] == found[1] and len(found[0]) >= 4 and jitted.cache_info().fallbacks == 0


def test_an_archive_names_the_helper_too(tmp_path):
    positions = np.array([0, 7])
    varjit.export(lambda x, positions: pick(x, positions), X, positions).save(tmp_path / "f.vj")
    with pytest.raises(IndexError) as caught:
        varjit.load(tmp_path / "f.vj")(X, positions)
    last = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (last.filename, last.name, last.lineno) == (
        "test_tracebacks.py",
        "pick",
        pick.__code__.co_firstlineno + 2,
    )


def test_pytest_shows_the_helper_down_to_its_line():
    with pytest.raises(IndexError) as caught:
        varjit.jit(outer, strict=True)(pick, X, np.array([0, 7]))
    report = str(caught.getrepr(style="long", showlocals=True, funcargs=True))
    assert (
        "    def pick(x, positions):\n        doubled = x * 2\n>       return doubled[positions]\n" in report
    )
    assert ">       return middle(helper, x, positions)\n" in report


def test_ipython_shows_the_error_and_goes_on(tmp_path):
    definitions = """
        def pick(x, positions):
            return x[positions]

        @varjit.jit(strict=True)
        def outer(x, positions):
            x += 1
            assert x[0] > 0, "not positive"
            return pick(x, positions)
    """
    calls = ["outer(np.zeros(3), np.array([7]))", "%xmode verbose", "outer(-np.ones(3), np.array([0]))"]
    shown = run_cells(tmp_path, definitions, *calls, "print('alive')")
    expected = r"in outer.*-> 8 +return pick.*in pick.*-> 2 +return x\[positions\].*IndexError: "
    assert re.search(expected + r".*-> 7 +assert x.*AssertionError: not positive.*alive$", shown, re.DOTALL)
