"""Where native code is known to work."""

import sys
import sysconfig

from varjit.errors import CompileError

PLATFORMS = ("cpython on linux-x86_64", "cpython on linux-aarch64")


def unsupported_platform() -> str | None:
    """The name of this platform, unless the native path is known to work on it."""
    # Debug and free-threaded builds have flags, and a 32-bit build may run on a 64-bit system.
    build = getattr(sys, "abiflags", "") if sys.maxsize > 2**32 else "32"
    name = f"{sys.implementation.name}{build} on {sysconfig.get_platform()}"
    return None if name in PLATFORMS else name


def require_native_platform() -> None:
    if platform := unsupported_platform():
        raise CompileError(f"native code is not known to work with {platform}", "use CPython on 64-bit Linux")
