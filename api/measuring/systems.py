"""The ways to run an unchanged NumPy function: what a user of each system would do to it."""

import importlib.util
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from varjit import backend
from varjit.jit import Jitted, jit
from varjit.runtime import limits

Function = Callable[..., Any]
Arguments = tuple[Any, ...]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_helper(value: Any) -> bool:
    if not isinstance(value, types.FunctionType):
        return False
    package = (value.__module__ or "").partition(".")[0]
    return package not in sys.stdlib_module_names and "-packages/" not in value.__code__.co_filename


def rebuild(
    function: Function,
    wrap: Callable[[Function], Function] = lambda helper: helper,
    replace: Callable[[Any], Any] = lambda value: value,
) -> Function:
    """A copy of a function and its helpers, undecorated and then wrapped, their other globals replaced."""
    function = function.__wrapped__ if isinstance(function, Jitted) else function
    copies: dict[Function, Function] = {}

    def convert(value: Any) -> Any:
        value = value.__wrapped__ if isinstance(value, Jitted) else value
        if not (_is_helper(value) or (value is function and isinstance(value, types.FunctionType))):
            return replace(value)
        if value not in copies:
            names = {"__name__": value.__module__, "__builtins__": value.__builtins__}
            cells = tuple(types.CellType() for _ in value.__closure__ or ())
            copy = types.FunctionType(value.__code__, names, value.__name__, value.__defaults__, cells)
            copy.__kwdefaults__ = value.__kwdefaults__
            vars(copy).update((name, item) for name, item in vars(value).items() if name != "__wrapped__")
            copies[value] = wrap(copy)
            used = value.__globals__.keys() & _names(value.__code__)
            names.update({name: convert(value.__globals__[name]) for name in used})
            for cell, original in zip(cells, value.__closure__ or ()):
                cell.cell_contents = convert(original.cell_contents)
        return copies[value]

    return convert(function) if isinstance(function, types.FunctionType) else wrap(function)


@dataclass(frozen=True)
class System:
    """Plain NumPy, and the base of the others."""

    name: ClassVar[str] = "numpy"
    package: ClassVar[str] = "numpy"
    writes_arguments: ClassVar[bool] = True

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.package) is not None

    def compile(self, function: Function, args: Arguments) -> Function:
        """A callable that has finished its work when it returns. It compiles on its first call."""
        return function

    def place(self, args: Arguments) -> Arguments:
        """The arguments as the system keeps them. Converting them is not timed."""
        return args

    def release_memory(self) -> None:
        """Frees what the system keeps for the next call, so that it counts towards that call's peak."""

    def remark(self, compiled: Any) -> str:
        """What a reader of the timings should know."""
        return ""


@dataclass(frozen=True)
class Varjit(System):
    name = package = "varjit"
    strict: bool = False
    fastmath: bool = False

    def compile(self, function: Function, args: Arguments) -> Function:
        return jit(function, strict=self.strict, fastmath=self.fastmath)

    def release_memory(self) -> None:
        for bound in (0, limits.idle_bytes()):
            backend.services.call("varjit_keep_at_most", bound)

    def remark(self, compiled: Any) -> str:
        return "ran in Python: see explain()" if compiled.cache_info().fallbacks else ""


class Numba(System):
    name = package = "numba"

    def compile(self, function: Function, args: Arguments) -> Function:
        import numba

        return rebuild(function, numba.njit)


class Jax(System):
    name = package = "jax"
    writes_arguments = False

    def translate(self, function: Function) -> Function:
        import jax.numpy as jnp

        def replace(value: Any) -> Any:
            if value is np or value is np.linalg:
                return jnp if value is np else jnp.linalg
            name = getattr(value, "__name__", "")
            return getattr(jnp, name, value) if vars(np).get(name) is value else value

        return rebuild(function, replace=replace)

    def compile(self, function: Function, args: Arguments) -> Function:
        import jax

        static = [position for position, value in enumerate(args) if type(value) in (int, bool, str)]
        form = self.translate(function)
        compiled = form if isinstance(form, jax.stages.Wrapped) else jax.jit(form, static_argnums=static)
        return lambda *args: jax.block_until_ready(compiled(*args))

    def place(self, args: Arguments) -> Arguments:
        import jax

        jax.config.update("jax_enable_x64", True)
        placed = jax.tree.map(lambda x: jax.numpy.array(x) if isinstance(x, np.ndarray) else x, args)
        return jax.block_until_ready(placed)


class Torch(System):
    name = package = "torch"

    def compile(self, function: Function, args: Arguments) -> Function:
        import torch

        torch.compiler.reset()
        return torch.compile(function, dynamic=False)


PEERS = (Numba(), Jax(), Torch())
