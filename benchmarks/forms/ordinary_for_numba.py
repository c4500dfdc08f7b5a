"""The programs of `programs/ordinary.py`, rewritten as a practised user of Numba would.

Arrays replace containers wherever a bound on the length is known, and bytes replace ASCII text, since both
are faster than Numba's typed containers and strings. A form takes the program's arguments and gives its
result, so any conversion is timed.
"""

import heapq
import math
import random

import numba
import numpy as np

njit = numba.njit(cache=True)

OTHER_STREAM = {"gillespie_epidemic"}
"""Numba seeds its copy of `random` in another way, so only the distribution is the same."""


@njit
def ising_metropolis(spins, beta, sweeps, rng):
    n = len(spins)
    magnetisation = np.empty(sweeps)
    for sweep in range(sweeps):
        for _ in range(n * n):
            i, j = rng.integers(0, n), rng.integers(0, n)
            around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
            cost = 2 * spins[i, j] * around
            if cost <= 0 or rng.random() < math.exp(-beta * cost):
                spins[i, j] *= -1
        magnetisation[sweep] = spins.mean()
    return magnetisation


@njit
def _barrier_option(spot, strike, barrier, rate, volatility, paths, rng):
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


def barrier_option(spot, strike, barrier, rate, volatility, paths, seed):
    return _barrier_option(spot, strike, barrier, rate, volatility, paths, np.random.default_rng(seed))


@njit
def gillespie_epidemic(population, infection, recovery, runs, seed):
    random.seed(seed)
    durations, sizes = 0.0, 0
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
        durations += time
        sizes += population - susceptible
    return durations / runs, sizes / runs


@njit
def permutation_test(treated, control, rounds, seed):
    np.random.seed(seed)
    pooled, n = np.concatenate((treated, control)), len(treated)
    observed = abs(treated.mean() - control.mean())
    extreme = 0
    for _ in range(rounds):
        np.random.shuffle(pooled)
        if abs(pooled[:n].mean() - pooled[n:].mean()) >= observed:
            extreme += 1
    return extreme / rounds


@njit
def shortest_paths(nodes, starts, ends, lengths):
    offsets = np.zeros(nodes + 1, np.int64)
    for edge in range(len(starts)):
        offsets[starts[edge] + 1] += 1
        offsets[ends[edge] + 1] += 1
    offsets = np.cumsum(offsets)
    free, others, weights = offsets.copy(), np.empty(offsets[-1], np.int64), np.empty(offsets[-1])
    for edge in range(len(starts)):
        for node, other in ((starts[edge], ends[edge]), (ends[edge], starts[edge])):
            others[free[node]], weights[free[node]] = other, lengths[edge]
            free[node] += 1
    distances = np.full(nodes, np.inf)
    distances[0] = 0.0
    heap = [(0.0, 0)]
    while heap:
        distance, node = heapq.heappop(heap)
        if distance > distances[node]:
            continue
        for edge in range(offsets[node], offsets[node + 1]):
            other, through = others[edge], distance + weights[edge]
            if through < distances[other]:
                distances[other] = through
                heapq.heappush(heap, (through, other))
    return distances


@njit
def _cluster_sizes(occupied):
    rows, columns = occupied.shape
    seen = np.zeros_like(occupied)
    queue, sizes, count = np.empty((occupied.size, 2), np.int64), np.empty(occupied.size, np.int64), 0
    for row in range(rows):
        for column in range(columns):
            if not occupied[row, column] or seen[row, column]:
                continue
            seen[row, column] = True
            queue[0, 0], queue[0, 1] = row, column
            head, tail = 0, 1
            while head < tail:
                i, j = queue[head, 0], queue[head, 1]
                head += 1
                for a, b in ((i + 1, j), (i - 1, j), (i, j + 1), (i, j - 1)):
                    if 0 <= a < rows and 0 <= b < columns and occupied[a, b] and not seen[a, b]:
                        seen[a, b] = True
                        queue[tail, 0], queue[tail, 1] = a, b
                        tail += 1
            sizes[count] = tail
            count += 1
    return sizes[:count]


def percolation_clusters(occupied):
    return np.sort(_cluster_sizes(occupied))[::-1]


@njit
def neighbour_counts(x, y, cutoff):
    """The cells stay in a dict, as the program puts no bound on the coordinates. Members are chained."""
    heads, following = {}, np.full(len(x), -1)
    for i in range(len(x)):
        cell = int(x[i] / cutoff), int(y[i] / cutoff)
        if cell in heads:
            following[i] = heads[cell]
        heads[cell] = i
    counts = np.zeros(len(x), np.int64)
    for (column, row), head in heads.items():
        for right in range(-1, 2):
            for up in range(-1, 2):
                cell = column + right, row + up
                j = heads[cell] if cell in heads else -1  # noqa: SIM401  Numba types `get` as optional.
                while j >= 0:
                    i = head
                    while i >= 0:
                        if i != j and (x[i] - x[j]) ** 2 + (y[i] - y[j]) ** 2 < cutoff**2:
                            counts[i] += 1
                        i = following[i]
                    j = following[j]
    return counts


@njit
def sites_visited(turns):
    moves = ((1, 0), (0, 1), (-1, 0), (0, -1))
    x = y = 0
    visited, growth = {(x, y)}, np.empty(len(turns), np.int64)
    for step, turn in enumerate(turns):
        right, up = moves[turn]
        x, y = x + right, y + up
        visited.add((x, y))
        growth[step] = len(visited)
    return growth


@njit
def _integrand(x, frequency):
    return math.sin(frequency * x * x) / (1 + x)


@njit
def _simpson(frequency, a, b, left, middle, right, whole, tolerance):
    centre = (a + b) / 2
    first, second = _integrand((a + centre) / 2, frequency), _integrand((centre + b) / 2, frequency)
    lower = (centre - a) / 6 * (left + 4 * first + middle)
    upper = (b - centre) / 6 * (middle + 4 * second + right)
    if abs(lower + upper - whole) <= 15 * tolerance:
        return lower + upper + (lower + upper - whole) / 15
    lower = _simpson(frequency, a, centre, left, first, middle, lower, tolerance / 2)
    return lower + _simpson(frequency, centre, b, middle, second, right, upper, tolerance / 2)


@njit
def adaptive_quadrature(frequencies, end, tolerance):
    integrals = np.empty(len(frequencies))
    for i, frequency in enumerate(frequencies):
        left, right = _integrand(0.0, frequency), _integrand(end, frequency)
        middle = _integrand(end / 2, frequency)
        whole = end / 6 * (left + 4 * middle + right)
        integrals[i] = _simpson(frequency, 0.0, end, left, middle, right, whole, tolerance)
    return integrals


@njit
def _sort_and_count(values, scratch, low, high):
    if high - low < 2:
        return 0
    half = (low + high) // 2
    count = _sort_and_count(values, scratch, low, half) + _sort_and_count(values, scratch, half, high)
    for i in range(low, half):
        scratch[i] = values[i]
    i, j, place = low, half, low
    while i < half:
        if j == high or scratch[i] <= values[j]:
            values[place] = scratch[i]
            i += 1
        else:
            values[place] = values[j]
            j += 1
            count += half - i
        place += 1
    return count


def kendall_tau(x, y):
    discordant = _sort_and_count(y[np.argsort(x)], np.empty_like(y), 0, len(y))
    return 1 - 4 * discordant / (len(x) * (len(x) - 1))


@njit
def _find(parent, node):
    if parent[node] != node:
        parent[node] = _find(parent, parent[node])
    return parent[node]


@njit
def connected_components(nodes, edges):
    parent, size = np.arange(nodes), np.ones(nodes, np.int64)
    for edge in range(len(edges)):
        a, b = _find(parent, edges[edge, 0]), _find(parent, edges[edge, 1])
        if a != b:
            if size[a] < size[b]:
                a, b = b, a
            parent[b] = a
            size[a] += size[b]
    for node in range(nodes):
        _find(parent, node)
    return parent


@njit
def _count_subsets(weights, start, remaining):
    if remaining == 0:
        return 1
    if start == len(weights) or weights[start] > remaining:
        return 0
    with_it = _count_subsets(weights, start + 1, remaining - weights[start])
    return with_it + _count_subsets(weights, start + 1, remaining)


def subset_sums(weights, targets):
    ordered = np.sort(weights)
    return np.array([_count_subsets(ordered, 0, target) for target in targets])


def _codes(text):
    return np.frombuffer(text.encode("ascii"), np.uint8)


@njit
def _approximate_match(primer, genome):
    previous, current = np.arange(len(primer) + 1), np.zeros(len(primer) + 1, np.int64)
    best, end = len(primer), 0
    for position, base in enumerate(genome):
        for i, wanted in enumerate(primer):
            current[i + 1] = min(previous[i] + (base != wanted), previous[i + 1] + 1, current[i] + 1)
        if current[-1] < best:
            best, end = current[-1], position + 1
        previous, current = current, previous
    return best, end


def approximate_match(primer, genome):
    return _approximate_match(_codes(primer), _codes(genome))


@njit
def _word_entropy(genome, length):
    """A word of up to seven bytes is packed into an integer, since string keys are several times slower."""
    counts, word = numba.typed.Dict.empty(numba.int64, numba.int64), 0
    for i, base in enumerate(genome):
        word = (word << 8 | base) & ((1 << 8 * length) - 1)
        if i >= length - 1:
            counts[word] = counts.get(word, 0) + 1
    total, entropy = len(genome) - length + 1, 0.0
    for count in counts.values():
        entropy -= count / total * math.log2(count / total)
    return entropy


def word_entropy(genome, length):
    return _word_entropy(_codes(genome), length)


@njit
def block_hashes(data, block):
    hashes = np.empty((len(data) + block - 1) // block, np.uint64)
    for number in range(len(hashes)):
        state = np.uint64(0xCBF29CE484222325)
        for i in range(number * block, min((number + 1) * block, len(data))):
            state = (state ^ np.uint64(data[i])) * np.uint64(0x100000001B3)
        hashes[number] = state
    return hashes


@njit
def _longest_runs(fasta):
    runs, start = [], 0
    while start < len(fasta):
        end, longest, run, last = start, 0, 0, -1
        while end < len(fasta) and fasta[end] != ord("\n"):
            run = run + 1 if fasta[end] == last else 1
            last = fasta[end]
            longest = max(longest, run)
            end += 1
        if end > start and fasta[start] != ord(">"):
            runs.append(longest)
        start = end + 1
    return np.array(runs)


def longest_runs(fasta):
    return _longest_runs(_codes(fasta))
