"""Exports a NumPy filter as a C library, builds main.c against it, and runs the program.

    python examples/c_filter/build.py [folder]

The program needs neither Python nor NumPy. Name a folder to keep it, with the library and its header.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import varjit


def denoise(signal, alpha):
    """A median of three, which removes spikes, then exponential smoothing. Also gives the largest change."""
    if not 0 < alpha <= 1:
        raise ValueError("alpha must lie in (0, 1]")
    a, b, c = signal[:-2], signal[1:-1], signal[2:]
    smooth = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
    for i in range(1, len(smooth)):
        smooth[i] = alpha * smooth[i] + (1 - alpha) * smooth[i - 1]
    return {"smooth": smooth, "change": np.abs(smooth - b).max()}


def build_and_run(folder):
    folder.mkdir(parents=True, exist_ok=True)
    varjit.export(denoise, varjit.Spec(("n",), np.float64), 0.5).save(folder / "libdenoise.so")
    source, program = Path(__file__).with_name("main.c"), folder / "denoise"
    options = ["-Wall", "-Wextra", "-Werror", f"-I{folder}", f"-L{folder}", "-Wl,-rpath,$ORIGIN"]
    subprocess.run(["cc", *options, "-o", program, source, "-ldenoise"], check=True)
    subprocess.run([program], check=True)
    expected = denoise(np.array([1, 2, 90, 4, 5, 6, -70, 8.0]), 0.5)
    print(
        "NumPy:", *(f"{value:g}" for value in expected["smooth"]), f"(largest change {expected['change']:g})"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        build_and_run(Path(sys.argv[1] if sys.argv[1:] else scratch).resolve())
