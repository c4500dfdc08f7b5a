"""What decorators return: an object that binds, pickles and type-checks as its function would."""

from __future__ import annotations

import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, Self, TypeVar, overload

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R", covariant=True)
S = TypeVar("S")
TWIN = "._twin"


class _TakesSelf(Protocol[P, R]):
    def __call__(_, /, self: Any, *args: P.args, **kwargs: P.kwargs) -> R: ...


class _TakesClass(Protocol[P, R]):
    def __call__(_, /, cls: Any, *args: P.args, **kwargs: P.kwargs) -> R: ...


class Wrapper(Generic[P, R]):
    __slots__ = ()
    __name__: str
    __qualname__: str
    __wrapped__: Callable[P, R]

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    # Checkers do not apply `classmethod` or `staticmethod` to an object, so the first parameter's name tells.
    @overload
    def __get__(self: _TakesClass[Q, S], instance: object, owner: type | None = None) -> Callable[Q, S]: ...
    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self: _TakesSelf[Q, S], instance: object, owner: type | None = None) -> Callable[Q, S]: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...
    def __get__(self: Any, instance: Any, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(self.__wrapped__, "__get__")
        return types.MethodType(self, instance) if binds else self

    @functools.cached_property
    def _twin(self) -> Any:
        """The function in a form that pickles as it would have undecorated.

        Its own name now leads to this object, so `pickle` would refuse it. The twin is named after this
        attribute, which `pickle` can follow, while cloudpickle still sends one from `__main__` by value.
        """
        plain = self.__wrapped__
        if not isinstance(plain, types.FunctionType) or named(plain, plain.__qualname__) is not self:
            return plain
        twin = types.FunctionType(
            plain.__code__, plain.__globals__, plain.__name__, plain.__defaults__, plain.__closure__
        )
        for name in ("__kwdefaults__", "__dict__", "__doc__", "__module__"):
            setattr(twin, name, getattr(plain, name))
        twin.__qualname__ = plain.__qualname__ + TWIN
        return twin

    def _become(self, newer: Self) -> None:
        """Take over from the same definition in a reloaded module."""
        vars(self).clear()
        vars(self).update(vars(newer))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "__wrapped__": self._twin}


def named(function: Any, name: str) -> Any:
    """What has this qualified name in the function's module, or None."""
    try:
        return operator.attrgetter(name)(sys.modules[function.__module__])
    except (AttributeError, KeyError):
        return None
