"""Measurements beside the main table. Each takes the runner and the chosen programs and returns JSON data."""

import shutil
import statistics

import numpy as np

from benchmarks import machine
from benchmarks.programs import PROGRAMS
from benchmarks.runner import TIMEOUT
from varjit.measuring.systems import System, Varjit
from varjit.measuring.timing import watch
from varjit.measuring.worker import WorkerError

VARJIT = Varjit(strict=True)
TURNS = 9
COMPUTE_BOUND = ["haversine", "planck_spectra"]
LINEAR = {"weighted_rmse": 4_000_000, "calibration_polynomial": 6_000_000, "softmax": 12_000}
"""Programs whose work is linear in their size, each with a size that takes about 100 MB."""


def limits(runner, programs):
    with runner.worker() as worker:
        return worker.call(machine.limits, timeout=TIMEOUT)


def _first_call(job):
    args = job.make_arguments()
    function = VARJIT.compile(job.function, args)
    _, seconds, peak_bytes = watch(function, args)
    return {"seconds": seconds, "peak_bytes": peak_bytes, "compiles": function.cache_info().compiles}


def warm(runner, programs):
    """First calls in a new process that finds the main run's disk cache.

    It loads no compiler and has kept no buffers, so its peak memory is the program's own.
    """
    found = {}
    for program in programs:
        with runner.worker(program) as worker:
            for size in ("small", "large"):
                case = runner.results["cases"].get(f"{program.name}/{size}", {"systems": {}})
                if case["systems"].get("varjit", {}).get("status") == "ok":
                    job = runner.job(program, size)
                    found[f"{program.name}/{size}"] = worker.call(_first_call, job, timeout=TIMEOUT)
    return found


def _seconds(runner, worker, system, job):
    row = runner.measure(worker, system, job)
    if row["status"] != "ok":
        raise WorkerError(row["status"], f"{job.function.__name__}: {row['detail']}")
    return row["seconds"]


def _ratio(runner, program, sizes, environments=({}, {})):
    """The time at the first size and environment over that at the second.

    A shared host changes speed for half a second at a time, so the two take turns and the median counts.
    """
    jobs = [runner.job(program, size) for size in sizes]
    for job in jobs:
        if not job.reference.exists():
            with runner.worker() as worker:
                _seconds(runner, worker, System(), job)
    with runner.worker(**environments[0]) as first, runner.worker(**environments[1]) as second:
        return statistics.median(
            _seconds(runner, first, VARJIT, jobs[0]) / _seconds(runner, second, VARJIT, jobs[1])
            for _ in range(TURNS)
        )


def threads(runner, programs):
    """The speed of two threads over that of one."""
    counts = [{"VARJIT_NUM_THREADS": count} for count in ("1", "2")]
    return {name: _ratio(runner, PROGRAMS[name], ("large", "large"), counts) for name in COMPUTE_BOUND}


def tenfold(runner, programs):
    """How many times as long ten times the data takes."""
    return {name: _ratio(runner, PROGRAMS[name], (10 * size, size)) for name, size in LINEAR.items()}


def _structure(names):
    import varjit

    def host_calls(program):
        graph = varjit.trace(program.function, *program.arguments())
        return sum(op.name == "host_call" for op in graph.ordered_ops())

    softmax = varjit.jit(PROGRAMS["softmax"].function, strict=True, cache=False)
    for i in range(60):
        softmax(np.ones((3 + i, 200 - 3 * i), np.float32))
    heat = varjit.jit(PROGRAMS["heat_equation"].function, strict=True, cache=False)
    few, many = (heat.explain(np.ones((9, 9)), 0.2, steps) for steps in (100, 1_000_000))
    return {
        "host_calls": {name: host_calls(PROGRAMS[name]) for name in names},
        "compiles_for_60_shapes": softmax.cache_info().compiles,
        "million_step_ops": len(many.graph.ordered_ops()) / len(few.graph.ordered_ops()),
        "million_step_compile": sum(many.stage_seconds.values()) / sum(few.stage_seconds.values()),
    }


def structure(runner, programs):
    """Host calls, compilations for many shapes, and the cost of compiling a long loop."""
    with runner.worker() as worker:
        return worker.call(_structure, [program.name for program in programs], timeout=TIMEOUT)


PROBES = {probe.__name__: probe for probe in (limits, warm, threads, tenfold, structure)}


def run(runner, name, programs):
    shutil.rmtree(runner.folder / "varjit" / "probes", ignore_errors=True)
    try:
        found = PROBES[name](runner, programs)
    except WorkerError as error:
        runner.results["probes"].pop(name, None)
        return f"probe {name} {error.status}: {error}"
    runner.results["probes"].setdefault(name, {}).update(found)
