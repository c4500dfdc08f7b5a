import pickle
import traceback

import cloudpickle
import numpy as np
import pytest

import varjit
from support import processes

X = np.arange(8.0)
SCRIPT = """
    import functools, linecache, pickle, cloudpickle
    PASSWORD = "secret 1"
    cell = "key = 'secret 2'\\nclass Rule:\\n    def holds(self, x):\\n        return self.__big(x)\\n"
    cell += "    def __big(self, x):\\n        return True if x.max() > 1 else False\\n"
    linecache.cache["<cell 1>"] = len(cell), None, cell.splitlines(True), "<cell 1>"
    exec(compile(cell, "<cell 1>", "exec"))

    def log_in():
        return "secret 3"

    def audited(token):
        return lambda function: function

    def make_step(token="secret 4"):
        def step(x):
            assert x[0] >= 0
            return x / 2 if x[1] > 0 else x
        return step

    step, token, half = make_step(), "secret 5", lambda x: step(x) if x[0] < 9 else x  # secret 6

    @audited("secret 7")
    def plain(x):
        while Rule().holds(x):
            x = half(x)
        return x

    @varjit.jit(strict=True)
    def halve(x):
        return plain(x) if x[0] < 9 else x

    dumps, sent = eval(sys.argv[1]), eval(sys.argv[2])
    assert dumps(sent) == dumps(sent)
    pickle.loads(dumps(varjit.jit(plain) if sent is halve else halve))
    print(dumps(sent).hex())
    os.remove(__file__)
"""
SENT = ["halve", "varjit.jit(plain, strict=True)", "varjit.jit(functools.partial(plain), strict=True)"]


@pytest.mark.parametrize("sent", SENT)
def test_a_function_sent_by_value_takes_the_definitions_that_it_needs_and_no_more(tmp_path, sent):
    data = bytes.fromhex(processes.run(tmp_path, SCRIPT, "cloudpickle.dumps", sent))
    assert b"secret" not in data
    halve = pickle.loads(data)
    assert halve(X).tolist() == (X / 8).tolist()
    with pytest.raises(AssertionError) as caught:
        halve(X - 1)
    last = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (last.filename, last.name, last.lineno) == (str(tmp_path / "program.py"), "step", 20)
    assert b"while Rule" in cloudpickle.dumps(halve)


@pytest.mark.parametrize("sent", SENT)
def test_a_function_sent_by_name_takes_no_source(tmp_path, sent):
    data = bytes.fromhex(processes.run(tmp_path, SCRIPT, "pickle.dumps", sent))
    assert b"secret" not in data and b"return" not in data


def test_a_round_trip_at_home_leaves_the_next_pickle_whole():

    f = varjit.jit(lambda x: x if x[0] > 0 else -x)
    pickle.loads(first := cloudpickle.dumps(f))
    assert cloudpickle.dumps(f) == first and b"x if x[0] > 0 else -x" in first


def test_cloudpickle_takes_no_source_of_a_function_that_it_can_name():
    assert b"def " not in cloudpickle.dumps(varjit.jit(np.hanning))
