"""Runs a compiled function over the blocks of a Dask array, on a cluster of local worker processes.

    pip install "dask[array,distributed]"
    python examples/dask_blocks.py

The function travels as Python, and each worker compiles it for its own processor or finds it on disk.
Dask sets OMP_NUM_THREADS=1 in its workers, so varjit starts no threads there.
"""

import argparse

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import varjit


@varjit.jit
def heat_index(celsius, humidity):
    vapour = humidity * 6.105 * np.exp(17.27 * celsius / (237.7 + celsius))
    return np.where(celsius > 20, celsius + 0.33 * vapour - 4.0, celsius)


def fell_back(celsius, humidity):
    before = heat_index.cache_info().fallbacks
    heat_index(celsius, humidity)
    return np.array([[heat_index.cache_info().fallbacks - before]])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=4000, help="the grid's rows and columns")
    side = parser.parse_args().side
    random = da.random.default_rng(0)
    celsius = random.uniform(0, 40, (side, side), chunks=-(-side // 4))
    humidity = random.uniform(0, 1, (side, side), chunks=celsius.chunks)
    felt = da.map_blocks(heat_index, celsius, humidity, meta=np.empty((0, 0)))
    expected = da.map_blocks(heat_index.__wrapped__, celsius, humidity, dtype=float)
    fallbacks = da.map_blocks(fell_back, celsius, humidity, chunks=(1, 1), dtype=int)

    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        mean, error, in_python = da.compute(felt.mean(), abs(felt - expected).max(), fallbacks.sum())
    if not error < 1e-12:
        raise SystemExit(f"the result differs from NumPy's by {error}")
    print(f"mean felt temperature {mean:.3f} C, which matches NumPy")
    print(f"{in_python} of {felt.npartitions} blocks ran in Python")


if __name__ == "__main__":
    main()
