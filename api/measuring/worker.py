"""A child interpreter that runs functions on request.

A system in its own process can crash or hang without harm, and cannot touch the caller's arguments.
Between requests the process is stopped, so that its spinning threads take no time from another's.
"""

import contextlib
import io
import marshal
import os
import re
import signal
import subprocess
import sys
import textwrap
import types
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self, TypeVar

import cloudpickle

Result = TypeVar("Result")
_MESSAGE_LENGTH = 160
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class WorkerError(Exception):
    """A request raised, crashed its process or ran out of time."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """cloudpickle would drop the name of a code's file, where compilers look for its source."""
        if isinstance(value, types.CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


class Worker:
    """Starts on its first request, and again after a crash or a hang."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **(environment or {})}
        self._process: subprocess.Popen[bytes] | None = None

    def _start(self) -> subprocess.Popen[bytes]:
        self._connection, theirs = Pipe()
        with theirs:
            return subprocess.Popen(
                [sys.executable, "-P", "-W", "ignore", "-m", __name__, str(theirs.fileno())],
                env=self._environment,
                pass_fds=[theirs.fileno()],
                process_group=0,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )

    def call(self, function: Callable[..., Result], *args: Any, timeout: float) -> Result:
        _Pickler(request := io.BytesIO()).dump((function, args))
        process = self._process = self._process or self._start()
        os.killpg(process.pid, signal.SIGCONT)
        try:
            self._connection.send_bytes(request.getbuffer())
            if not self._connection.poll(timeout):
                self.close()
                raise WorkerError("hung", f"no answer in {timeout:g} s")
            succeeded, answer = self._connection.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise WorkerError("crashed", f"exit code {process.returncode}") from None
        os.killpg(process.pid, signal.SIGSTOP)
        if not succeeded:
            raise WorkerError("failed", answer)
        return answer

    def close(self) -> None:
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._connection.close()
            self._process = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _serve(connection: Connection) -> None:
    while True:
        request = connection.recv_bytes()
        try:
            function, args = cloudpickle.loads(request)
            connection.send((True, function(*args)))
        except Exception as error:
            message = _COLOUR.sub("", f"{type(error).__name__}: {error}")
            connection.send((False, textwrap.shorten(message, _MESSAGE_LENGTH, placeholder=" ...")))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
