import pytest

from support.shell import run_cells

MODULE = """
import varjit

def helper(x):
    if x[0] > 0:
        return (x *
                {gain})
    return x

@varjit.jit(strict=True)
def f(x, shift={shift}):
    for _ in range(len(x)):
        x = x + shift if x[0] > 0 else x
    return helper(x)

class Model:
    @varjit.jit(strict=True)
    def step(self, x):
        return x + {shift}

    @classmethod
    @varjit.jit(strict=True)
    def make(cls, x):
        return x + {shift}
"""


def saving(text, time):
    return f"open('edited.py', 'w').write({text!r}); import os; os.utime('edited.py', ({time}, {time}))"


@pytest.mark.parametrize("mode", ["2", "2 --full"])
def test_autoreload_replaces_the_bodies_of_jitted_functions_and_their_helpers(tmp_path, mode):
    show = "print(*(int(g(np.ones(1))[0]) for g in (f, caller, step, Model.make)))"
    edits = [
        MODULE.format(gain=1, shift=1),
        MODULE.format(gain=10, shift=1),
        "\n\n" + MODULE.format(gain=10, shift=2),
        MODULE.format(gain=10, shift=2).replace("helper(x)\n", "-helper(x)\n"),
        MODULE.format(gain=10, shift=3).replace("@varjit.jit(strict=True)\ndef f", "def f"),
    ]
    first = (
        "from edited import f, Model; step = Model().step; caller = varjit.jit(lambda x: f(x), strict=True)"
    )
    later = [cell for time, text in enumerate(edits[1:], 2) for cell in (saving(text, time), show)]
    cells = saving(edits[0], 1), "%load_ext autoreload", f"%autoreload {mode}", first, show, *later
    expected = ["2 2 2 2", "20 20 2 2", "30 30 3 3", "-30 -30 3 3", "40 40 4 4"]
    assert run_cells(tmp_path, *cells).splitlines() == expected


def test_functions_in_timed_cells_compile(tmp_path):
    cell = """
        %%time
        %precision 3
        @varjit.jit(strict=True)
        def f(x):
            while x.max() > {}:
                x = x / 2
            return x
        print("got", f(np.array([8.0])))
    """
    line = "%time print('got', varjit.jit(lambda x: x if x[0] > 0 else -x, strict=True)(-np.ones(1)))"
    shown = run_cells(tmp_path, cell.format(2), cell.format(4), line, "print('got', f(np.array([16], int)))")
    got = [line for line in shown.splitlines() if not line.startswith(("CPU", "Wall"))]
    assert got == ["got [2.]", "got [4.]", "got [1.]", "got [4.]"]
