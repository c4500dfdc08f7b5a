"""A function or class that is passed to an archive is the one that was compiled in, or the call raises."""

import dataclasses
import enum
import functools
import logging
import math
import types
import typing

import numpy as np
import pytest

import varjit
from support import processes

X = np.arange(3.0)
GAIN, CALLS = 2.0, 0


@pytest.fixture
def round_trip(tmp_path):
    def load(function, *args):
        varjit.export(function, *args).save(tmp_path / "f.vj")
        return varjit.load(tmp_path / "f.vj", native=True)

    return load


def apply(f, x):
    return f(x)


def times(factor):
    return lambda v: v * factor


def calling(inner):
    return lambda v: inner(v)


def with_default(factor):
    return lambda v, k=factor: v * k


def reading(settings):
    return lambda v: v * settings.gain


def module_with(gain):
    module = types.ModuleType("settings")
    module.gain = gain
    return module


@dataclasses.dataclass(slots=True)
class Settings:
    gain: float
    note: object = None


def scaled(v, k):
    return v * k


FUNCTIONS = {
    "code": lambda k: (lambda v: v * 2) if k == 2 else (lambda v: v + 100),
    "closure": times,
    "array in a closure": lambda k: times(np.full(3, k)),
    "helper": lambda k: calling(times(k)),
    "default": with_default,
    "namespace": lambda k: reading(types.SimpleNamespace(gain=k, note=object())),
    "object": lambda k: reading(Settings(k, logging.getLogger(str(np.random.default_rng())))),
    "module": lambda k: reading(module_with(k)),
    "partial": lambda k: functools.partial(times(k)),
    "partial in a closure": lambda k: calling(functools.partial(scaled, k=k)),
    "jitted": lambda k: varjit.jit(times(k)),
    "gradient": lambda k: varjit.grad(lambda v: (v * k).sum()),
    "library": lambda k: calling(np.sin if k == 2 else np.cos),
    "namesake": lambda k: np.sum if k == 2 else functools.wraps(np.sum)(times(k)),
    "scalar library": lambda k: (lambda f: lambda v: f(v[1]))(math.exp if k == 2 else np.exp),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_equal_function_is_accepted_and_another_raises(round_trip, name):
    make = FUNCTIONS[name]
    loaded = round_trip(apply, make(2), X)
    np.testing.assert_allclose(loaded(make(2), X), make(2)(X))
    with pytest.raises(ValueError, match=r"^f\S* must have the same code.*as when apply was exported"):
        loaded(make(3), X)


def amplify(v):
    return v * GAIN if v.ndim else CALLS


def test_only_the_globals_that_were_read_count(round_trip, monkeypatch):
    loaded = round_trip(apply, amplify, X)
    caller = varjit.jit(lambda x: loaded(amplify, x), strict=True)
    monkeypatch.setitem(globals(), "CALLS", 1)
    assert loaded(amplify, X).tolist() == caller(X).tolist() == [0, 2, 4]
    assert caller.explain(X).host_calls == []
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    for call in (
        lambda: loaded(amplify, X),
        lambda: varjit.jit(lambda x: loaded(amplify, x))(X),
        lambda: caller(X),
    ):
        with pytest.raises(ValueError, match="read the same values"):
            call()


class Model:
    gain = 2.0

    def __init__(self):
        self.shift = 1.0

    @property
    def offset(self):
        return self.shift

    def step(self, x):
        return self.scale(x) + self.offset

    def scale(self, x):
        return x * self.gain

    def unused(self):
        return 0


def run(model, x):
    return model.step(x) if model else x


@pytest.mark.parametrize(
    "members",
    [
        {"step": lambda self, x: x},
        {"scale": lambda self, x: x},
        {"gain": 3.0},
        {"offset": property(lambda self: 0.0)},
        {"__bool__": lambda self: False},
    ],
    ids=lambda members: next(iter(members)),
)
def test_a_subclass_may_override_only_what_was_not_used(round_trip, members):
    loaded = round_trip(run, Model(), X)
    harmless = type("Harmless", (Model,), {"unused": lambda self: 1})
    for model in (Model(), harmless(), types.SimpleNamespace(shift=1.0)):
        assert loaded(model, X).tolist() == [1, 3, 5]
    other = type("Other", (Model,), members)()
    for call in (loaded, varjit.jit(lambda model, x: loaded(model, x))):
        with pytest.raises(
            ValueError, match=f"model is a Other, but must have the same {next(iter(members))}"
        ):
            call(other, X)


def test_an_attribute_that_was_absent_may_not_come_from_the_class(round_trip):
    loaded = round_trip(lambda model, x: x * getattr(model, "gain", 1.0), types.SimpleNamespace(), X)
    with pytest.raises(ValueError, match="must have the same gain"):
        loaded(Model(), X)


def test_a_bound_method_brings_its_class(round_trip):
    loaded = round_trip(apply, Model().step, X)
    assert loaded(Model().step, X).tolist() == [1, 3, 5]
    with pytest.raises(ValueError, match="must have the same scale"):
        loaded(type("Other", (Model,), {"scale": lambda self, x: x})().step, X)


class Fancy(Model):
    pass


def test_a_class_that_the_function_asks_about_counts(round_trip):
    loaded = round_trip(lambda model, x: -x if isinstance(model, Fancy) else x, Model(), X)
    assert loaded(Model(), X).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="must be no Fancy"):
        loaded(Fancy(), X)


def test_named_tuples_and_enums_are_more_than_their_names(round_trip):
    def pair(*fields):
        return typing.NamedTuple("Pair", [(field, float) for field in fields])(1.0, 2.0)

    loaded = round_trip(lambda p, mode: p.low * mode.value, pair("low", "high"), enum.Enum("Mode", "A B").B)
    assert loaded(pair("low", "high"), enum.Enum("Mode", "A B").B) == 2
    with pytest.raises(ValueError, match="must have the same _fields"):
        loaded(pair("high", "low"), enum.Enum("Mode", "A B").B)
    with pytest.raises(ValueError, match=r"mode\.value must"):
        loaded(pair("low", "high"), enum.Enum("Mode", "B A").B)


def test_another_process_may_have_other_bytecode_or_no_source(tmp_path):
    def halve(v):
        return np.abs(v) / 2

    varjit.export(apply, halve, X).save(tmp_path / "f.vj")
    program = """
        from varjit.export import likeness
        loaded, namespace = varjit.load(sys.argv[1], native=True), {"np": np}
        exec("def halve(v): return np.abs(v) / 2", namespace)
        print(loaded(namespace["halve"], np.ones(3)))

        def halve(v: np.ndarray):
            "Documented, and laid out anew."
            return (np.abs(v)
                    / 2)

        likeness._bytecode_digest = lambda code: "of another Python"
        print(loaded(halve, np.ones(3)))
    """
    assert processes.run(tmp_path, program, tmp_path / "f.vj").splitlines() == ["[0.5 0.5 0.5]"] * 2
