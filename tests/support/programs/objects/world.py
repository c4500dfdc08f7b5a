"""The user's classes and functions that every program can use. Each run executes this file anew."""

import bisect  # noqa: F401
import collections  # noqa: F401
import contextlib
import copy  # noqa: F401
import dataclasses
import enum
import functools
import heapq  # noqa: F401
import itertools  # noqa: F401
import math  # noqa: F401
import operator  # noqa: F401
import random
import statistics  # noqa: F401
import types  # noqa: F401
from typing import NamedTuple

import numpy as np
import pandas as pd  # noqa: F401

SIZE = 12
log, registry, settings = [], {}, {"gain": 2, "shift": 0.5}
random.seed(1)
np.random.seed(2)


def reals(seed, size=SIZE):
    return (np.arange(seed, seed + size) ** 2 * 7 % 19 - 6) / 4


def wholes(seed, size=SIZE):
    return np.arange(seed, seed + size) ** 2 * 5 % 13 - 2


def note(value):
    log.append(value)
    return value


@functools.cache
def cached(key):
    log.append(("worked out", key))
    return key * 3


def scaled(value, factor=2, *, shift=1):
    return value * factor + shift


def halved(value):
    return value // 2


def checked(value):
    if value % 23 == 7:
        raise RefusedError(value)
    return value + 1


def counting():
    count = 0

    def step(value):
        nonlocal count
        count += 1
        return value + count

    return step


def sharing():
    total = 0

    def deposit(value):
        nonlocal total
        total += value % 5
        return value

    return deposit, lambda: lambda value: value + total


deposit, new_reader = sharing()


def adding(amount):
    return lambda value: value + amount


def depth_of(value):
    return 0 if value < 2 else 1 + depth_of(value // 2)


def is_even(value):
    return True if value == 0 else is_odd(value - 1)


def is_odd(value):
    return False if value == 0 else is_even(value - 1)


def ways(value):
    return 1 if value < 2 else ways(value - 1) + ways(value - 2)


def spread(array, low, high, value):
    if high - low == 1:
        array[low] += value
    elif high > low:
        spread(array, low, (low + high) // 2, value + 1)
        spread(array, (low + high) // 2, high, value)


def windows(array):
    try:
        for start in range(0, len(array) - 2, 2):
            yield array[start : start + 3]
    finally:
        log.append("windows closed")


def ticking(box, count):
    for step in range(count):
        box.count += 1
        yield step


@contextlib.contextmanager
def raised(box):
    box.count += 10
    try:
        yield box
    finally:
        box.count -= 9


class RefusedError(ValueError):
    pass


class Box:
    rate = 3

    def __init__(self, count, level=0.5):
        self.count, self.level, self.values, self.items = count, level, reals(3), [1, 2]
        self.partner = self

    @property
    def double(self):
        return self.count * 2

    @double.setter
    def double(self, value):
        self.count = value // 2

    @functools.cached_property
    def first(self):
        return self.count

    def advance(self, step):
        self.count += step
        self.level = self.level * 0.5 + 1
        return self.count

    def __call__(self, value):
        return value + self.count

    def __enter__(self):
        log.append(("enter", self.count))
        return self

    def __exit__(self, kind, error, traceback):
        log.append(("exit", self.count, kind))
        return kind is ZeroDivisionError


class Lighter(Box):
    rate = 1

    def advance(self, step):
        return super().advance(step % 3) - 1

    def __bool__(self):
        return bool(self.count % 2)


class Watched(Box):
    def __setattr__(self, name, value):
        log.append(name)
        super().__setattr__(name, value)


class Lenient(Box):
    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return self.count + len(name)


@dataclasses.dataclass
class Point:
    x: int
    y: float

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)

    def __iadd__(self, other):
        self.x += other.x % 5
        return self

    def __lt__(self, other):
        return self.x < other.x


class Ring:
    __slots__ = ("cells", "reads")

    def __init__(self, cells):
        self.cells, self.reads = cells, 0

    def __len__(self):
        return len(self.cells)

    def __getitem__(self, position):
        self.reads += 1
        return self.cells[position % len(self.cells)]

    def __setitem__(self, position, value):
        self.cells[position % len(self.cells)] = value

    def __iter__(self):
        return iter(self.cells)

    def __contains__(self, value):
        return value % 3 == self.reads % 3


class Pair(NamedTuple):
    left: int
    right: float

    def total(self):
        return self.left + self.right


class Vector(NamedTuple):
    left: int
    right: float

    def total(self):
        return self.left - self.right

    def __add__(self, other):
        return Vector(self.left + other[0], self.right + other[1])

    def __rmul__(self, factor):
        return Vector(factor + self.left, self.right)


class Mode(enum.Enum):
    LOW, HIGH, OFF = 1, 2, 3

    def __mul__(self, other):
        return self.value + other * settings["gain"]


class Level(enum.IntEnum):
    ONE, TWO = 1, 2


class Tally(dict):
    def __missing__(self, key):
        log.append(("missing", key))
        return 1


class Stack(list):
    def append(self, item):
        super().append(item + 1)


class Tagged(np.ndarray):
    pass
