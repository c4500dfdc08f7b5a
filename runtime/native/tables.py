"""The tables behind dicts and sets. `graph.heap` has the layout. `width` counts an entry's words."""

from __future__ import annotations

from varjit.graph.heap import COUNT, DATA, FLOAT, INDEX, LENGTH, MASK, PROBE, TEXT, VERSION
from varjit.runtime.native import heap, libc, lists
from varjit.runtime.native.language import WORD, Pointer, at, load_byte

MULTIPLIER = 0x9E3779B97F4A7C15 - (1 << 64)
LEAST_SLOTS = 8


def hash_of(key: Pointer, recipe: int) -> int:
    """Never 0."""
    mixed = 0
    while recipe:
        kind, word = recipe & 3, key[recipe >> 2 & 63]
        if kind == TEXT:
            start, word = word, 0
            for k in range(key[(recipe >> 2 & 63) + 1]):
                word = word * 1099511628211 + load_byte(start + k) + 1
        elif kind == FLOAT:
            word = lists.ordered(word)
        mixed = (mixed + word + (word >> 32)) * MULTIPLIER
        mixed, recipe = mixed + (mixed >> 29), recipe >> 8
    return mixed * MULTIPLIER | 1


def slot_of(table: Pointer, width: int, recipe: int, code: int) -> Pointer:
    """The slot of the index that holds the number of the probe's entry, from 1, or else 0."""
    position = code >> 24
    while True:
        slot = at(table[INDEX], position & table[MASK])
        if not slot[0]:
            return slot
        entry = at(table[DATA], (slot[0] - 1) * width)
        if entry[0] == code and not lists.compare(at(entry, 1), at(table, PROBE), recipe):
            return slot
        position += 1


def varjit_find(table: Pointer, width: int, recipe: int) -> Pointer:
    """The entry of the probe's key, or null."""
    number = slot_of(table, width, recipe, hash_of(at(table, PROBE), recipe))[0] if table[COUNT] else 0
    return at(table[DATA], (number - 1) * width) if number else 0


def varjit_enter(frame: Pointer, table: Pointer, width: int, recipe: int, key_width: int) -> Pointer:
    """The entry of the probe's key, which is added if need be."""
    if 2 * table[LENGTH] >= table[MASK] and not reindex(frame, table, width):
        return 0
    code = hash_of(at(table, PROBE), recipe)
    slot = slot_of(table, width, recipe, code)
    if slot[0]:
        return at(table[DATA], (slot[0] - 1) * width)
    entry = lists.varjit_push(frame, table, width)
    if entry:
        entry[0], slot[0] = code, table[LENGTH]
        lists.move(at(entry, 1), at(table, PROBE), key_width)
        table[COUNT], table[VERSION] = table[COUNT] + 1, table[VERSION] + 1
    return entry


def varjit_compact(frame: Pointer, table: Pointer, width: int) -> Pointer:
    """Close the gaps of removed entries, so that the rest can be counted off."""
    return table if table[COUNT] == table[LENGTH] else reindex(frame, table, width)


def reindex(frame: Pointer, table: Pointer, width: int) -> Pointer:
    slots, count = LEAST_SLOTS, 0
    while slots < 4 * table[COUNT]:
        slots *= 2
    index = heap.varjit_new(frame, slots * WORD)
    if not index:
        return 0
    libc.memset(index, 0, slots * WORD)
    for k in range(table[LENGTH]):
        entry = at(table[DATA], k * width)
        if entry[0]:
            position = entry[0] >> 24
            while index[position & slots - 1]:
                position += 1
            lists.move(at(table[DATA], count * width), entry, width)
            count += 1
            index[position & slots - 1] = count
    table[LENGTH], table[INDEX], table[MASK] = count, index, slots - 1
    return table
