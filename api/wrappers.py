"""What decorators return: an object that binds as its function would, at run time and for type checkers."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, Self, TypeVar, overload

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R", covariant=True)
S = TypeVar("S")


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
