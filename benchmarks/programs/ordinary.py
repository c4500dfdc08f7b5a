"""Scientific Python that is not array code: random draws, containers, recursion and text.

The programs are written as they would be with no compiler in mind. One that compiles badly stays as it is.
"""

import functools
import heapq
import math
import random
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import varjit


@dataclass(frozen=True)
class Program:
    function: Callable
    kind: str
    size: int
    make_arguments: Callable
    """Given a generator and a size, to which the work is about proportional."""

    def arguments(self, scale=1):
        return self.make_arguments(np.random.default_rng(0), round(self.size * scale))

    @functools.cached_property
    def compiled(self):
        return varjit.jit(self.function)


PROGRAMS = {}


def program(kind, size, make_arguments):
    def register(function):
        PROGRAMS[function.__name__] = Program(function, kind, size, make_arguments)
        return function

    return register


@program("random", 5, lambda rng, sweeps: (rng.choice([-1, 1], (32, 32)), 0.44, sweeps, rng))
def ising_metropolis(spins, beta, sweeps, rng):
    n = len(spins)
    magnetisation = []
    for _ in range(sweeps):
        for _ in range(n * n):
            i, j = rng.integers(n), rng.integers(n)
            around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
            cost = 2 * spins[i, j] * around
            if cost <= 0 or rng.random() < math.exp(-beta * cost):
                spins[i, j] *= -1
        magnetisation.append(spins.mean())
    return np.array(magnetisation)


@program("random", 250, lambda rng, paths: (100.0, 100.0, 85.0, 0.03, 0.2, paths, 1))
def barrier_option(spot, strike, barrier, rate, volatility, paths, seed):
    rng = np.random.default_rng(seed)
    step = 1 / 252
    drift, spread = (rate - volatility**2 / 2) * step, volatility * math.sqrt(step)
    total = 0.0
    for _ in range(paths):
        price = spot
        for _ in range(252):
            price *= math.exp(drift + spread * rng.standard_normal())
            if price < barrier:
                break
        else:
            total += max(price - strike, 0.0)
    return math.exp(-rate) * total / paths


@program("random", 40, lambda rng, runs: (1000, 0.3, 0.1, runs, 1))
def gillespie_epidemic(population, infection, recovery, runs, seed):
    random.seed(seed)
    durations, sizes = [], []
    for _ in range(runs):
        susceptible, infected, time = population - 10, 10, 0.0
        while infected:
            infecting = infection * susceptible * infected / population
            total = infecting + recovery * infected
            time += random.expovariate(total)
            if random.random() * total < infecting:
                susceptible -= 1
                infected += 1
            else:
                infected -= 1
        durations.append(time)
        sizes.append(population - susceptible)
    return sum(durations) / runs, sum(sizes) / runs


@program("random", 2000, lambda rng, rounds: (rng.normal(0.1, 1, 60), rng.normal(0, 1, 80), rounds, 1))
def permutation_test(treated, control, rounds, seed):
    np.random.seed(seed)
    pooled, n = np.concatenate([treated, control]), len(treated)
    observed = abs(treated.mean() - control.mean())
    extreme = 0
    for _ in range(rounds):
        np.random.shuffle(pooled)
        if abs(pooled[:n].mean() - pooled[n:].mean()) >= observed:
            extreme += 1
    return extreme / rounds


def network(rng, nodes):
    return nodes, *rng.integers(nodes, size=(2, 4 * nodes)), rng.random(4 * nodes)


@program("containers", 5000, network)
def shortest_paths(nodes, starts, ends, lengths):
    neighbours = [[] for _ in range(nodes)]
    for start, end, length in zip(starts, ends, lengths):
        neighbours[start].append((end, length))
        neighbours[end].append((start, length))
    distances = np.full(nodes, np.inf)
    distances[0] = 0.0
    heap = [(0.0, 0)]
    while heap:
        distance, node = heapq.heappop(heap)
        if distance > distances[node]:
            continue
        for other, length in neighbours[node]:
            if distance + length < distances[other]:
                distances[other] = distance + length
                heapq.heappush(heap, (distance + length, other))
    return distances


@program("containers", 250, lambda rng, rows: (rng.random((rows, 200)) < 0.58,))
def percolation_clusters(occupied):
    rows, columns = occupied.shape
    seen = np.zeros_like(occupied)
    sizes = []
    for row in range(rows):
        for column in range(columns):
            if not occupied[row, column] or seen[row, column]:
                continue
            seen[row, column] = True
            queue, size = deque([(row, column)]), 0
            while queue:
                i, j = queue.popleft()
                size += 1
                for a, b in ((i + 1, j), (i - 1, j), (i, j + 1), (i, j - 1)):
                    if 0 <= a < rows and 0 <= b < columns and occupied[a, b] and not seen[a, b]:
                        seen[a, b] = True
                        queue.append((a, b))
            sizes.append(size)
    return np.array(sorted(sizes, reverse=True))


@program("containers", 2500, lambda rng, count: (*rng.random((2, count)) * math.sqrt(count / 2), 1.0))
def neighbour_counts(x, y, cutoff):
    cells = defaultdict(list)
    for i in range(len(x)):
        cells[int(x[i] / cutoff), int(y[i] / cutoff)].append(i)
    counts = np.zeros(len(x), np.int64)
    for (column, row), members in cells.items():
        for right in (-1, 0, 1):
            for up in (-1, 0, 1):
                for j in cells.get((column + right, row + up), ()):
                    for i in members:
                        if i != j and (x[i] - x[j]) ** 2 + (y[i] - y[j]) ** 2 < cutoff**2:
                            counts[i] += 1
    return counts


@program("containers", 80_000, lambda rng, steps: (rng.integers(4, size=steps),))
def sites_visited(turns):
    moves = [(1, 0), (0, 1), (-1, 0), (0, -1)]
    x = y = 0
    visited, growth = {(0, 0)}, []
    for turn in turns:
        right, up = moves[turn]
        x, y = x + right, y + up
        visited.add((x, y))
        growth.append(len(visited))
    return np.array(growth)


def integrand(x, frequency):
    return math.sin(frequency * x * x) / (1 + x)


def simpson(frequency, a, b, left, middle, right, whole, tolerance):
    centre = (a + b) / 2
    first, second = integrand((a + centre) / 2, frequency), integrand((centre + b) / 2, frequency)
    lower = (centre - a) / 6 * (left + 4 * first + middle)
    upper = (b - centre) / 6 * (middle + 4 * second + right)
    if abs(lower + upper - whole) <= 15 * tolerance:
        return lower + upper + (lower + upper - whole) / 15
    lower = simpson(frequency, a, centre, left, first, middle, lower, tolerance / 2)
    return lower + simpson(frequency, centre, b, middle, second, right, upper, tolerance / 2)


@program("recursion", 25, lambda rng, count: (rng.uniform(1, 5, count), 3.0, 1e-9))
def adaptive_quadrature(frequencies, end, tolerance):
    integrals = np.empty(len(frequencies))
    for i, frequency in enumerate(frequencies):
        left, middle, right = (integrand(x, frequency) for x in (0.0, end / 2, end))
        whole = end / 6 * (left + 4 * middle + right)
        integrals[i] = simpson(frequency, 0.0, end, left, middle, right, whole, tolerance)
    return integrals


def sort_and_count(values):
    if len(values) < 2:
        return values, 0
    half = len(values) // 2
    left, in_left = sort_and_count(values[:half])
    right, in_right = sort_and_count(values[half:])
    merged, i, j, between = [], 0, 0, 0
    while i < len(left) and j < len(right):
        if left[i] <= right[j]:
            merged.append(left[i])
            i += 1
        else:
            merged.append(right[j])
            j += 1
            between += len(left) - i
    return merged + left[i:] + right[j:], in_left + in_right + between


@program("recursion", 14_000, lambda rng, count: tuple(rng.normal(size=(2, count))))
def kendall_tau(x, y):
    _, discordant = sort_and_count(y[np.argsort(x)].tolist())
    return 1 - 4 * discordant / (len(x) * (len(x) - 1))


@program("recursion", 18_000, lambda rng, nodes: (nodes, rng.integers(nodes, size=(nodes, 2))))
def connected_components(nodes, edges):
    parent, size = list(range(nodes)), [1] * nodes

    def find(node):
        if parent[node] != node:
            parent[node] = find(parent[node])
        return parent[node]

    for first, second in edges:
        a, b = find(first), find(second)
        if a != b:
            if size[a] < size[b]:
                a, b = b, a
            parent[b] = a
            size[a] += size[b]
    return np.array([find(node) for node in range(nodes)])


def count_subsets(weights, start, remaining):
    if remaining == 0:
        return 1
    if start == len(weights) or weights[start] > remaining:
        return 0
    with_it = count_subsets(weights, start + 1, remaining - weights[start])
    return with_it + count_subsets(weights, start + 1, remaining)


@program(
    "recursion",
    7,
    lambda rng, count: (np.arange(3, 63, 3) + np.arange(20) % 2, rng.integers(110, 150, count)),
)
def subset_sums(weights, targets):
    ordered = np.sort(weights)
    return np.array([count_subsets(ordered, 0, target) for target in targets])


def bases(rng, length):
    return rng.choice(np.frombuffer(b"ACGT", np.uint8), length).tobytes().decode()


@program("text", 5000, lambda rng, length: (bases(rng, 30), bases(rng, length)))
def approximate_match(primer, genome):
    previous = list(range(len(primer) + 1))
    best, end = len(primer), 0
    for position, base in enumerate(genome):
        current = [0]
        for i, wanted in enumerate(primer):
            current.append(min(previous[i] + (base != wanted), previous[i + 1] + 1, current[i] + 1))
        if current[-1] < best:
            best, end = current[-1], position + 1
        previous = current
    return best, end


@program("text", 90_000, lambda rng, length: (bases(rng, length), 7))
def word_entropy(genome, length):
    counts = Counter()
    for i in range(len(genome) - length + 1):
        counts[genome[i : i + length]] += 1
    total = sum(counts.values())
    return -sum(count / total * math.log2(count / total) for count in counts.values())


@program("text", 400_000, lambda rng, length: (rng.bytes(length), 256))
def block_hashes(data, block):
    hashes = []
    for start in range(0, len(data), block):
        state = 0xCBF29CE484222325
        for byte in data[start : start + block]:
            state = ((state ^ byte) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF
        hashes.append(state)
    return np.array(hashes, np.uint64)


def reads(rng, count):
    genome = bases(rng, 70 * count)
    return ("".join(f">read {i}\n{genome[70 * i : 70 * i + 70]}\n" for i in range(count)),)


@program("text", 12_000, reads)
def longest_runs(fasta):
    runs = []
    for line in fasta.split("\n"):
        if not line or line.startswith(">"):
            continue
        longest, run, last = 0, 0, ""
        for base in line:
            run = run + 1 if base == last else 1
            last = base
            if run > longest:
                longest = run
        runs.append(longest)
    return np.array(runs)
