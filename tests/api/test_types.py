"""A user's annotated program. pytest runs it, and .ci/run has mypy check it against the installed package.

Each `type: ignore` marks a mistake that mypy must still find, since it reports one that is not needed.
"""

from collections.abc import Callable
from typing import TypeVar, assert_type

import numpy as np
import pytest
from numpy.typing import NDArray

import varjit

Array = NDArray[np.float64]
T = TypeVar("T")
X: Array = np.ones(2)


@varjit.jit
def bare(x: Array, *, scale: float = 1.0) -> float:
    return float(x.sum() * scale)


@varjit.jit(strict=True)
def same(value: T) -> T:
    return value


@varjit.custom_op(infer=lambda x: x)
def negated(x: Array) -> Array:
    return -x


class Model:
    @varjit.jit
    def method(self, x: Array) -> int:
        return len(x)

    @classmethod
    @varjit.jit
    def of_class(cls, x: Array) -> int:
        return len(x)

    @staticmethod
    @varjit.jit
    def static(x: Array) -> int:
        return len(x)

    @varjit.host_call
    def in_python(self, x: Array) -> int:
        return len(x)

    @varjit.custom_op
    def op(self, x: Array) -> int:
        return len(x)


class Derived(Model):
    def method(self, x: Array) -> int:
        return super().method(x) + 1


def test_functions_keep_their_signatures() -> None:
    callback: Callable[[Array], float] = bare
    assert assert_type(bare(X, scale=2), float) == 2 * callback(X) == 4
    assert assert_type(same("text"), str) == "text"
    assert assert_type(negated(X), Array).sum() == -2
    assert assert_type(bare.__wrapped__(X), float) == 2


def test_methods_of_every_kind_bind() -> None:
    model = Model()
    assert assert_type(model.method(X), int) == assert_type(Model.method(model, X), int) == 2
    assert assert_type(model.of_class(X), int) == assert_type(Model.of_class(X), int) == 2
    assert assert_type(model.static(X), int) == assert_type(Model.static(X), int) == 2
    assert assert_type(model.in_python(X), int) == assert_type(model.op(X), int) == 2
    assert Derived().method(X) == 3


def test_reports_have_types() -> None:
    assert assert_type(bare.explain(X).compiled, bool)
    assert assert_type(Model.method.explain(Model(), X).reason, str | None) is None
    assert assert_type(bare.cache_info().fallbacks, int) == 0
    assert assert_type(varjit.trace(bare, varjit.Spec(("n",))).name, str) == "bare"


def test_mistakes_are_found() -> None:
    with pytest.raises(TypeError):
        bare(X, 2.0)  # type: ignore[call-arg]
    with pytest.raises(TypeError):
        Model().method()  # type: ignore[call-arg]
    with pytest.raises(TypeError):
        negated("text")  # type: ignore[arg-type]
    with pytest.raises(AttributeError):
        varjit.njit(bare)  # type: ignore[attr-defined]
