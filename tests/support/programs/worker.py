"""Compares programs in another process, so that a crash or a hang is a verdict like any other."""

import faulthandler
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from support.programs.comparison import SYSTEMS, Verdict, compare

PATIENCE_SECONDS = 60


def _compare_or_exit(program, systems):
    faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)
    try:
        return compare(program, systems)
    finally:
        faulthandler.cancel_dump_traceback_later()


class Worker:
    def __init__(self):
        self.pool = self._start()

    def _start(self):
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1000)

    def compare(self, program, systems=tuple(SYSTEMS)):
        try:
            return self.pool.submit(_compare_or_exit, program, systems).result()
        except BrokenProcessPool:
            self.close()
            self.pool = self._start()
            return Verdict("crash", "the process died or hung")

    def close(self):
        self.pool.shutdown()
