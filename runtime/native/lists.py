"""Lists in a call's heap, and the operations that order their items. `graph.heap` has the layout.

`width` counts an item's words. A function that is given the frame may allocate, and gives 0 if that fails.
"""

from __future__ import annotations

from varjit.graph.heap import DATA, FLOAT, LENGTH, LIST_WORDS, SIGN, START, STOP, TEXT
from varjit.runtime.native import heap, libc, texts
from varjit.runtime.native.language import WORD, Pointer, at, product_overflows, stack

INFINITY = 0x7FF0000000000000
SHORT_RUN, SMALL_LIST = 6, 1024


def varjit_new_list(frame: Pointer, words: int) -> Pointer:
    """An empty list, or table, with a header of so many words."""
    header = heap.varjit_new(frame, max(words, LIST_WORDS) * WORD)
    for k in range(max(words, LIST_WORDS) if header else 0):
        header[k] = 0
    return header


def varjit_push(frame: Pointer, items: Pointer, width: int) -> Pointer:
    """Add an item at the end, and give its address."""
    place = at(items[DATA], items[LENGTH] * width)
    if at(place, width) >= items[STOP]:
        return varjit_splice(frame, items, width, items[LENGTH], 0, 1)
    items[LENGTH] += 1
    return place


def varjit_splice(
    frame: Pointer, items: Pointer, width: int, position: int, removed: int, added: int
) -> Pointer:
    """Put room for `added` items in the place of `removed`, and give its address. The shorter side moves."""
    size, data, length = width * WORD, items[DATA], items[LENGTH]
    before, after, growth = position * size, (length - position - removed) * size, (added - removed) * size
    if product_overflows(added, 4 * size + 1):
        return 0
    if before < after and data - growth >= items[START]:
        if before:
            libc.memmove(data - growth, data, before)
        items[DATA] = data - growth
    elif before < after or data + length * size + growth >= items[STOP]:
        needed = length * size + growth
        spare = (needed if needed < SMALL_LIST else needed >> 1) + 2 * size & -WORD
        room = heap.room_for(needed + (spare if length else 0) * (1 + (before < after)) + 2 * size + WORD)
        block = heap.varjit_new(frame, room)
        if not block:
            return 0
        first = block + spare * (before < after)
        libc.memcpy(first, data, before)
        libc.memcpy(first + before + added * size, data + before + removed * size, after)
        items[DATA], items[START], items[STOP] = first, block, block + room - 1
    elif after and growth:
        libc.memmove(data + before + added * size, data + before + removed * size, after)
    items[LENGTH] = length + added - removed
    return items[DATA] + before


def varjit_replace(
    frame: Pointer, items: Pointer, width: int, position: int, removed: int, source: Pointer, times: int
) -> Pointer:
    """Put all of another list, so many times over, in the place of some items."""
    if source == items:
        source = varjit_slice(frame, items, width, 0, 1, items[LENGTH])
    if not source or product_overflows(source[LENGTH], times):
        return 0
    words = source[LENGTH] * width
    place = varjit_splice(frame, items, width, position, removed, source[LENGTH] * times)
    for k in range(times if place and words else 0):
        move(at(place, k * words), source[DATA], words)
    return place


def varjit_slice(frame: Pointer, items: Pointer, width: int, first: int, step: int, count: int) -> Pointer:
    made = varjit_new_list(frame, 0)
    place = varjit_splice(frame, made, width, 0, 0, count) if made else 0
    if place and step == 1:
        libc.memcpy(place, at(items[DATA], first * width), count * width * WORD)
    for k in range(count if place and step != 1 else 0):
        move(at(place, k * width), at(items[DATA], (first + k * step) * width), width)
    return made if place else 0


def move(target: Pointer, source: Pointer, words: int) -> None:
    for k in range(words):
        target[k] = source[k]


def ordered(bits: int) -> int:
    """An int that compares as the float with these bits does."""
    return bits if bits >= 0 else SIGN - bits


def compare(first: Pointer, second: Pointer, recipe: int) -> int:
    """Negative, zero or positive."""
    while recipe:
        kind, position = recipe & 3, recipe >> 2 & 63
        left, right = first[position], second[position]
        if kind == TEXT:
            left, right = texts.varjit_compare_text(left, first[position + 1], right, second[position + 1]), 0
        elif kind == FLOAT:
            left, right = ordered(left), ordered(right)
        if left != right:
            return -1 if left < right else 1
        recipe >>= 8
    return 0


def varjit_has_nan(items: Pointer, width: int, recipe: int) -> int:
    """Whether the order of the items would depend on how they are compared."""
    while recipe:
        for k in range(items[LENGTH] if recipe & 3 == FLOAT else 0):
            if items[DATA][k * width + (recipe >> 2 & 63)] & -1 - SIGN > INFINITY:
                return True
        recipe >>= 8
    return False


def varjit_sift_down(items: Pointer, width: int, recipe: int, top: int, position: int) -> None:
    """As `heapq` does it, so that equal items and the list itself come out the same."""
    data, item = items[DATA], stack(width)
    move(item, at(data, position * width), width)
    while position > top and compare(item, at(data, (position - 1 >> 1) * width), recipe) < 0:
        move(at(data, position * width), at(data, (position - 1 >> 1) * width), width)
        position = position - 1 >> 1
    move(at(data, position * width), item, width)


def varjit_sift_up(items: Pointer, width: int, recipe: int, top: int) -> None:
    data, length, item, position = items[DATA], items[LENGTH], stack(width), top
    if top >= length:
        return
    move(item, at(data, top * width), width)
    while 2 * position + 1 < length:
        child = 2 * position + 1
        if child + 1 < length:
            child += compare(at(data, child * width), at(data, (child + 1) * width), recipe) >= 0
        move(at(data, position * width), at(data, child * width), width)
        position = child
    move(at(data, position * width), item, width)
    varjit_sift_down(items, width, recipe, top, position)


def varjit_sort_by(
    frame: Pointer, items: Pointer, width: int, keys: Pointer, key_width: int, recipe: int, sign: int
) -> Pointer:
    """A stable sort of a list by another's items, descending for the sign -1."""
    length = items[LENGTH]
    order = heap.varjit_new(frame, (2 * length + 1) * WORD)
    before: Pointer = varjit_slice(frame, items, width, 0, 1, length) if order else 0
    if not before:
        return 0
    for k in range(length):
        order[k] = at(keys[DATA], k * key_width)
    merge_sort(order, at(order, length), length, recipe, sign)
    for k in range(length if key_width else 0):
        position = (order[k] - keys[DATA]) // (key_width * WORD)
        move(at(items[DATA], k * width), at(before[DATA], position * width), width)
    return items


def merge_sort(order: Pointer, spare: Pointer, length: int, recipe: int, sign: int) -> None:
    if length <= SHORT_RUN:
        for k in range(1, length):
            item, place = order[k], k
            while place and sign * compare(item, order[place - 1], recipe) < 0:
                order[place], place = order[place - 1], place - 1
            order[place] = item
        return
    half = length >> 1
    merge_sort(order, spare, half, recipe, sign)
    merge_sort(at(order, half), spare, length - half, recipe, sign)
    if sign * compare(order[half], order[half - 1], recipe) >= 0:
        return
    move(spare, order, half)
    left, right = 0, half
    while left < half:
        place = left + right - half
        if right < length and sign * compare(order[right], spare[left], recipe) < 0:
            order[place], right = order[right], right + 1
        else:
            order[place], left = spare[left], left + 1
