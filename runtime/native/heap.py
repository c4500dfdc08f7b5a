"""The memory of one call's containers, with a collector, so that a loop may make and drop them for ever.

Blocks are cells of a few sizes in chunks, and a large block is a chunk of one cell. Compiled code keeps
addresses in registers and on the stack, with nothing to tell them from numbers. So any word there or in a
live block that points into a cell keeps it. Everything goes when the call ends.
"""

from __future__ import annotations

from varjit.runtime import abi
from varjit.runtime.native import libc
from varjit.runtime.native.language import WORD, Pointer, at, leading_zeros, save_registers, stack

SMALLEST, SIZES, CHUNK = 32, 8, 1 << 16
"""Cells have 32 to 4096 bytes."""
LEAST_BETWEEN_COLLECTIONS = 4 << 20
SURE_STACK, SPARE_STACK = 16 << 10, 512 << 10

CHUNKS, CHUNK_COUNT, CHUNK_ROOM, CELLS, ALLOWED, PENDING, FREE = range(7)
"""The words of a heap: its chunks by address; how many cells they have; the bytes that may be taken before
the next collection; the cells that one has yet to look into; and a list of free cells for each size."""
FIRST, END, SIZE, CLASS, MARKS = range(5)
"""The words of a chunk. A mark for each cell follows, then the cells."""


def varjit_new(frame: Pointer, size: int) -> Pointer:
    """A block of at least this many bytes, of any contents, or null."""
    heap = frame[abi.HEAP] if frame[abi.HEAP] else begin(frame)
    if not heap or size < 0 or size > 1 << 60:
        return 0
    cell = room_for(size)
    order = min(leading_zeros(SMALLEST - 1) - leading_zeros(cell - 1), SIZES)
    heap[ALLOWED] -= cell
    if heap[ALLOWED] < 0:
        collect(frame, heap)
    if order == SIZES:
        return add_chunk(heap, (size + WORD) & -WORD, 1, -1)
    if not heap[FREE + order] and not add_chunk(heap, cell, min(heap[CELLS] + 8, CHUNK // cell), order):
        return 0
    block = heap[FREE + order]
    heap[FREE + order], block[0] = block[0], 0
    return block


def room_for(size: int) -> int:
    """What a block for this many bytes can hold."""
    return size if size > SMALLEST << SIZES - 1 else 1 << 64 - leading_zeros(max(size, SMALLEST) - 1)


def varjit_block_at(frame: Pointer, address: int) -> Pointer:
    """The start of the block that holds an address, or null if that is not the heap's."""
    chunk: Pointer = chunk_at(frame[abi.HEAP], address) if frame[abi.HEAP] else 0
    return address - (address - chunk[FIRST]) % chunk[SIZE] if chunk else 0


def varjit_has_stack(frame: Pointer) -> int:
    """Whether a recursion may go deeper. Where the thread's stack ends takes long to find out."""
    here, attributes = stack(2), stack(16)
    if frame[abi.STACK] - here < SURE_STACK:
        return True
    if not frame[abi.STACK_LIMIT]:
        if libc.pthread_getattr_np(libc.pthread_self(), attributes):
            return False
        libc.pthread_attr_getstack(attributes, here, at(here, 1))
        libc.pthread_attr_destroy(attributes)
        frame[abi.STACK_LIMIT] = here[0] + min(here[1] >> 1, SPARE_STACK)
    return here > frame[abi.STACK_LIMIT]


def begin(frame: Pointer) -> Pointer:
    heap = frame[abi.HEAP] = libc.malloc((FREE + SIZES) * WORD)
    if heap:
        libc.memset(heap, 0, (FREE + SIZES) * WORD)
        heap[ALLOWED] = LEAST_BETWEEN_COLLECTIONS
    return heap


def varjit_release_heap(frame: Pointer) -> None:
    heap = frame[abi.HEAP]
    if not heap:
        return
    for k in range(heap[CHUNK_COUNT]):
        libc.free(heap[CHUNKS][k])
    libc.free(heap[CHUNKS])
    libc.free(heap)
    frame[abi.HEAP] = 0


def add_chunk(heap: Pointer, size: int, count: int, order: int) -> Pointer:
    """Gives its first cell. The cells of a size class go on that class's list."""
    if heap[CHUNK_COUNT] == heap[CHUNK_ROOM]:
        table = libc.realloc(heap[CHUNKS], (2 * heap[CHUNK_ROOM] + 16) * WORD)
        if not table:
            return 0
        heap[CHUNKS], heap[CHUNK_ROOM] = table, 2 * heap[CHUNK_ROOM] + 16
    header = (MARKS + count // 64 + 1) * WORD
    chunk = libc.malloc(header + size * count)
    if not chunk:
        return 0
    libc.memset(chunk, 0, header)
    chunk[FIRST], chunk[END], chunk[SIZE], chunk[CLASS] = (
        chunk + header,
        chunk + header + size * count,
        size,
        order,
    )
    table, position = heap[CHUNKS], chunks_below(heap, chunk)
    libc.memmove(at(table, position + 1), at(table, position), (heap[CHUNK_COUNT] - position) * WORD)
    table[position] = chunk
    heap[CHUNK_COUNT], heap[CELLS] = heap[CHUNK_COUNT] + 1, heap[CELLS] + count
    if order >= 0:
        sweep(heap, chunk)
    return chunk[FIRST]


def chunks_below(heap: Pointer, address: int) -> int:
    low, high = 0, heap[CHUNK_COUNT]
    while low < high:
        middle = (low + high) >> 1
        if heap[CHUNKS][middle] <= address:
            low = middle + 1
        else:
            high = middle
    return low


def chunk_at(heap: Pointer, address: int) -> Pointer:
    position = chunks_below(heap, address)
    chunk: Pointer = heap[CHUNKS][position - 1] if position else 0
    return chunk if chunk and address >= chunk[FIRST] and address < chunk[END] else 0


def collect(frame: Pointer, heap: Pointer) -> None:
    pending = libc.malloc((2 * heap[CELLS] + 1) * WORD)
    if not pending:
        return
    for k in range(FREE, FREE + SIZES):  # Or a stray word would keep a whole list of free cells.
        while heap[k]:
            cell = heap[k]
            heap[k], cell[0] = cell[0], 0
    save_registers()
    heap[PENDING], live, kept = pending, 0, 0
    mark(heap, stack(1), frame[abi.STACK])
    while heap[PENDING] != pending:
        heap[PENDING] = at(heap[PENDING], -2)
        live += heap[PENDING][1] - heap[PENDING][0]
        mark(heap, heap[PENDING][0], heap[PENDING][1])
    libc.free(pending)
    for k in range(heap[CHUNK_COUNT]):
        chunk = heap[CHUNKS][k]
        if chunk[CLASS] < 0 and not chunk[MARKS]:
            libc.free(chunk)
            heap[CELLS] -= 1
        else:
            sweep(heap, chunk)
            heap[CHUNKS][kept], kept = chunk, kept + 1
    heap[CHUNK_COUNT], heap[ALLOWED] = kept, max(3 * live, LEAST_BETWEEN_COLLECTIONS)


def mark(heap: Pointer, word: Pointer, end: Pointer) -> None:
    """Keep the cells that these words point into. Nothing fills its cell, so that goes for an end too."""
    if not heap[CHUNK_COUNT]:
        return
    low, high = heap[CHUNKS][0], heap[CHUNKS][heap[CHUNK_COUNT] - 1][END]
    while word < end:
        if word[0] > low and word[0] <= high:
            keep(heap, word[0])
        word += WORD


def keep(heap: Pointer, address: int) -> None:
    chunk = chunk_at(heap, address)
    if chunk:
        number = (address - chunk[FIRST]) // chunk[SIZE]
        marks, bit = at(chunk, MARKS + (number >> 6)), 1 << (number & 63)
        if not marks[0] & bit:
            marks[0] |= bit
            cell, pending = chunk[FIRST] + number * chunk[SIZE], heap[PENDING]
            pending[0], pending[1], heap[PENDING] = cell, cell + chunk[SIZE], at(pending, 2)


def sweep(heap: Pointer, chunk: Pointer) -> None:
    """Clear and list the cells that are not marked, lowest first, and clear the marks."""
    number = (chunk[END] - chunk[FIRST]) // chunk[SIZE] if chunk[CLASS] >= 0 else 0
    while number:
        number -= 1
        if not chunk[MARKS + (number >> 6)] & 1 << (number & 63):
            cell = chunk[FIRST] + number * chunk[SIZE]
            libc.memset(cell, 0, chunk[SIZE])
            cell[0], heap[FREE + chunk[CLASS]] = heap[FREE + chunk[CLASS]], cell
    libc.memset(at(chunk, MARKS), 0, chunk[FIRST] - at(chunk, MARKS))
