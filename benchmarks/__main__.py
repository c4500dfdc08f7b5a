"""Checks and times the benchmark programs under NumPy, varjit and the installed peers.

With no options it measures everything. With -k, --systems or --sizes it measures only those, runs no
probes unless asked, and takes the other figures from the saved results.
"""

import argparse
import importlib.util
import json
import sys
from pathlib import Path

from tqdm import tqdm

from benchmarks import probes, report
from benchmarks.catalogue import SIZES
from benchmarks.programs import PROGRAMS
from benchmarks.runner import Runner, read_results
from benchmarks.systems import ENTRANTS

FOLDER = Path(__file__).resolve().parent.parent / "build" / "benchmarks"


def _some_of(choices):
    def parse(value):
        names = list(choices) if value == "all" else [] if value == "none" else value.split(",")
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"no {unknown[0]!r}: choose from {', '.join(choices)}")
        return names

    return {"type": parse, "help": f"all, none, or some of {','.join(choices)}"}


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "-k", default="", help="programs whose name holds, or whose kind is, one of these: A,B"
    )
    parser.add_argument("--systems", **_some_of(ENTRANTS))
    parser.add_argument("--sizes", **_some_of(SIZES))
    parser.add_argument("--probes", **_some_of(probes.PROBES))
    parser.add_argument("--seconds", type=float, default=0.1, help="steady calls for each case and system")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="for results.json, chart.svg and caches")
    options = parser.parse_args(argv)

    words = options.k.split(",")
    programs = [p for p in PROGRAMS.values() if any(word in p.name or word == p.kind for word in words)]
    if not programs:
        parser.error(f"no program matches {options.k!r}")
    everything = not options.k and options.systems is None and options.sizes is None
    systems = list(ENTRANTS) if options.systems is None else options.systems
    sizes = options.sizes or ["small", "large"]
    chosen_probes = list(probes.PROBES) if everything and options.probes is None else options.probes or []

    folder = options.folder.resolve()
    saved = folder / "results.json"
    results, failures = read_results(saved), []
    with Runner(results, folder, options.seconds) as runner:
        try:
            for program in (progress := tqdm(programs if systems else [], leave=False, disable=None)):
                progress.set_description(program.name)
                runner.program(program, sizes, systems)
            failures += filter(None, (probes.run(runner, name, programs) for name in chosen_probes))
        finally:
            saved.write_text(json.dumps(results, indent=1))

    cases = report.cases(results, [program.name for program in programs], sizes)
    print(report.report(results, cases), *failures, sep="\n")
    if cases and importlib.util.find_spec("matplotlib"):
        report.chart(cases, folder / "chart.svg")
    print(f"\nSaved in {folder}")
    wrong = [case for case in cases if "varjit" in systems and case.field("varjit", "seconds") is None]
    return int(bool(wrong or failures))


if __name__ == "__main__":
    sys.exit(main())
