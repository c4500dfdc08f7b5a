"""Makes innermost loops long, and their addresses linear, so that they vectorise.

These run after dependences have been recorded, and keep them.
"""

from collections.abc import Iterator

from varjit.compiler.loops.costs import estimate, trips
from varjit.compiler.loops.ir import (
    Access,
    Bind,
    Body,
    Dependences,
    For,
    Load,
    Origin,
    Program,
    Store,
    Writer,
    bodies_of,
    clone,
    defined_symbols,
    substitute,
    walk,
)
from varjit.graph import sizes
from varjit.graph.sizes import Compound, Expression, Minimum, Quotient, Size, Symbol

SHORT_LOOP = 4
UNROLLED_STATEMENTS = 800
LONG_LOOP = 16
"""Iterations from which vectors repay splitting a loop, or unrolling the one inside it."""
BLOCK_COLUMNS = 64
"""Each takes a line of the first-level cache and an entry of the TLB."""


def flatten(program: Program) -> None:
    """Give every access one index: the element's offset."""
    for statement in walk(program.body):
        if isinstance(statement, Access):
            statement.indices = (statement.buffer.offset(statement.indices),)


def lengthen(program: Program) -> None:
    """Join loops that step through memory as one, and write out short loops inside long ones."""
    for body in bodies_of(program.body):
        for loop in body:
            if isinstance(loop, For):
                _collapse(loop)
                if loop.dependences.lockstep and trips(loop) >= LONG_LOOP:
                    _unroll_short_loops(loop.body)


def _collapse(outer: For) -> None:
    inner = outer.body[0] if len(outer.body) == 1 else None
    if not isinstance(inner, For) or not outer.origin is inner.origin is Origin.NEST:
        return
    stop, columns = outer.stop, inner.stop
    if outer.dependences.obstacle or inner.dependences.obstacle or inner.start != 0:
        return
    assert stop is not None and columns is not None and outer.symbol.upper is not None
    for index in {index for statement in walk(inner.body) for index in statement.indices}:
        down, across = sizes.split_linear(index, outer.symbol), sizes.split_linear(index, inner.symbol)
        if down is None or across is None or down[0] != across[0] * columns:
            return
    joined = Symbol(inner.symbol.name, 0, (outer.symbol.upper + 1) * columns - 1)
    substitute(inner.body, {outer.symbol: 0, inner.symbol: joined})
    outer.symbol, outer.indices, outer.bodies = joined, (outer.start * columns, stop * columns), inner.bodies
    outer.trips = None if outer.trips is None else outer.trips * columns
    outer.dependences = Dependences(
        None, True, {**outer.dependences.reductions, **inner.dependences.reductions}
    )


def _unroll_short_loops(body: Body) -> None:
    unrolled: Body = []
    for loop in body:
        count = loop.count if isinstance(loop, For) and loop.origin is Origin.NEST else None
        if not isinstance(loop, For) or not isinstance(count, int) or count > SHORT_LOOP:
            unrolled.append(loop)
            continue
        _unroll_short_loops(loop.body)
        if not loop.is_innermost or count * sum(1 for _ in walk(loop.body)) > UNROLLED_STATEMENTS:
            unrolled.append(loop)
            continue
        for step in range(count):
            copy = clone(loop.body)
            fresh = {
                symbol: Symbol(symbol.name, symbol.lower, symbol.upper) for symbol in defined_symbols(copy)
            }
            substitute(copy, {**fresh, loop.symbol: loop.start + step})
            unrolled += copy
    body[:] = unrolled


def block_transposes(program: Program) -> None:
    """Where a row is read down a column of memory, take short pieces of many rows, which share its lines."""
    for body in bodies_of(program.body):
        for place, outer in enumerate(body):
            inner = outer.body[0] if isinstance(outer, For) and len(outer.body) == 1 else None
            if isinstance(outer, For) and isinstance(inner, For) and _reads_columns(outer, inner):
                assert inner.stop is not None
                blocks, writer = (inner.stop + BLOCK_COLUMNS - 1) // BLOCK_COLUMNS, Writer()
                block = Symbol("block", 0, blocks - 1)
                start = block * BLOCK_COLUMNS
                inner.indices = start, writer.name(sizes.minimum(start + BLOCK_COLUMNS, inner.stop), "stop")
                body[place] = blocked = For(block, blocks, [*writer.body, outer], Origin.INTERNAL)
                blocked.take_place_of(outer)
                inner.trips = BLOCK_COLUMNS


def _reads_columns(outer: For, inner: For) -> bool:
    if not outer.origin is inner.origin is Origin.NEST or inner.start != 0 or not inner.is_innermost:
        return False
    if outer.dependences.obstacle or inner.dependences.obstacle or trips(inner) < 4 * BLOCK_COLUMNS:
        return False
    for access in inner.body:
        if isinstance(access, Access) and access.indices:
            down, across = (sizes.split_linear(access.indices[0], loop.symbol) for loop in (outer, inner))
            if down and across and down[0] in (1, -1) and abs(estimate(across[0])) >= LONG_LOOP:
                return True
    return False


def straighten(program: Program) -> None:
    """Split loops where an index clamps or wraps, as it does in `pad`, `roll` and `reshape`."""
    for body in bodies_of(program.body):
        straightened: Body = []
        for loop in body:
            if isinstance(loop, For) and _may_split(loop):
                borders = _peel_borders(loop)
                straightened += [*borders, *_split_at_wraps(loop)]
            else:
                straightened.append(loop)
        body[:] = straightened


def _may_split(loop: For) -> bool:
    return loop.dependences.lockstep and trips(loop) >= LONG_LOOP and loop.is_innermost


def _bends(loop: For) -> Iterator[tuple[Compound, int, Size]]:
    """Factors that follow a line in the loop's symbol and then turn, with that line's slope and offset.

    The line is the dividend of a quotient, and the difference of the sides of a minimum or maximum.
    """
    inner = defined_symbols(loop.body)
    indices = dict.fromkeys(index for statement in walk(loop.body) for index in statement.indices)
    for factor in dict.fromkeys(factor for index in indices for factor in sizes.factors_of(index)):
        if (
            isinstance(factor, Compound)
            and loop.symbol in factor.symbols
            and factor.symbols.isdisjoint(inner)
        ):
            is_quotient = isinstance(factor, Quotient)
            line = sizes.split_linear(factor.left if is_quotient else factor.left - factor.right, loop.symbol)
            if (
                line
                and isinstance(line[0], int)
                and line[0]
                and not (is_quotient and sizes.mentions(factor.right, loop.symbol))
            ):
                yield factor, line[0], line[1]


def _replace(body: Body, values: dict[Compound, Size]) -> None:
    def rebuild(size: Size) -> Size:
        return sizes.map_factors(size, visit) if isinstance(size, Expression) else size

    def visit(factor: sizes.Factor) -> Size:
        if not isinstance(factor, Compound):
            return factor
        return (
            values[factor] if factor in values else factor.make(rebuild(factor.left), rebuild(factor.right))
        )

    rebuilt = {index: rebuild(index) for index in {i for statement in walk(body) for i in statement.indices}}
    for statement in walk(body):
        statement.indices = tuple(rebuilt[index] for index in statement.indices)


def _where_nonnegative(slope: int, offset: Size) -> tuple[Size | None, Size | None]:
    """The start and stop of the `i` for which `slope * i + offset >= 0`."""
    return (-(offset // slope), None) if slope > 0 else (None, offset // -slope + 1)


def _peel_borders(loop: For) -> Body:
    """Narrow a loop to where each bend goes the way it does in the middle. One loop does both borders."""
    assert loop.stop is not None
    original, middle = None, estimate(loop.symbol)
    starts, stops = [], []
    while loop.dependences.obstacle is None:
        chosen: dict[Compound, Size] = {}
        for factor, slope, offset in _bends(loop):
            at_middle, is_guess = slope * middle + estimate(offset), False
            if isinstance(factor, Quotient):
                quotient = at_middle // max(estimate(factor.right), 1)
                value: Size = quotient
                conditions = [
                    (slope, offset - value * factor.right),
                    (-slope, (value + 1) * factor.right - 1 - offset),
                ]
            else:
                # A clamp at some bound that the data decides is how an extent of 1 would broadcast.
                is_clamp = sizes.mentions(factor.left, loop.symbol) != sizes.mentions(
                    factor.right, loop.symbol
                )
                is_guess = is_clamp and not _is_predictable(loop, offset)
                if is_guess:
                    at_middle = (
                        1 if sizes.mentions(factor.left, loop.symbol) != isinstance(factor, Minimum) else -1
                    )
                sign = 1 if at_middle >= 0 else -1
                value = factor.right if (sign > 0) == isinstance(factor, Minimum) else factor.left
                conditions = [(sign * slope, sign * offset)]
            bounds = [_where_nonnegative(*condition) for condition in conditions]
            if is_guess or all(_is_near_end(loop, *bound) for bound in bounds):
                chosen[factor] = value
                starts += [start for start, _ in bounds if start is not None]
                stops += [stop for _, stop in bounds if stop is not None]
        if not chosen:
            break
        original = original or clone([loop])[0]
        _replace(loop.body, chosen)
    if not isinstance(original, For):
        return []
    writer, start, stop = Writer(), loop.start, loop.stop
    for bound in dict.fromkeys(starts):
        start = sizes.maximum(start, bound)
    for bound in dict.fromkeys(stops):
        stop = sizes.minimum(stop, bound)
    start = writer.name(sizes.minimum(start, loop.stop), "start", None)
    stop = writer.name(sizes.maximum(stop, start), "stop", None)
    step, skip = Symbol("border", None), Writer()
    is_after = skip.apply("greater_equal", skip.position(step), skip.position(start))
    position = skip.apply("where", is_after, skip.position(step + stop - start), skip.position(step))
    skip.add(Bind(loop.symbol, position))
    borders = writer.add(
        For(step, loop.stop - (stop - start), skip.body + original.body, Origin.INTERNAL, loop.start)
    )
    borders.trips, loop.trips, loop.indices = 2, trips(loop), (start, stop)
    return writer.body


def _is_predictable(loop: For, bound: Size) -> bool:
    assert loop.symbol.upper is not None
    return sizes.symbols_of([bound]) <= sizes.symbols_of([loop.symbol.upper])


def _is_near_end(loop: For, start: Size | None, stop: Size | None) -> bool:
    """Whether a bound surely leaves most of the range. One that depends on data may leave nothing."""
    bound = start if start is not None else stop
    assert bound is not None and loop.symbol.upper is not None
    if not _is_predictable(loop, bound):
        return False
    extent = estimate(loop.symbol.upper) + 1
    return estimate(bound) <= extent // 8 if start is not None else estimate(bound) >= extent - extent // 8


def _split_at_wraps(loop: For) -> Body:
    """Run a loop in pieces, in each of which its quotients stay constant."""
    wraps = [bend for bend in _bends(loop) if isinstance(bend[0], Quotient)]
    wraps = [bend for bend in wraps if estimate(bend[0].right) >= LONG_LOOP * abs(bend[1])]
    if not wraps:
        return [loop]
    assert loop.stop is not None
    outer, piece = Writer(), Writer()
    cursor = outer.register(outer.position(loop.start))
    more = outer.register(outer.apply("less", outer.position(loop.start), outer.position(loop.stop)))
    start = piece.bind(piece.add(Load(cursor)), "start", loop.symbol.lower)
    stop, values = piece.position(loop.stop), {}
    for factor, slope, offset in wraps:
        value = values[factor] = piece.name((slope * start + offset) // factor.right, "turn", None)
        room = (value + 1) * factor.right - 1 - offset if slope > 0 else offset - value * factor.right
        stop = piece.apply("minimum", stop, piece.position(room // abs(slope) + 1))
    piece.add(Store(cursor, (), stop))
    piece.add(Store(more, (), piece.apply("less", stop, piece.position(loop.stop))))
    _replace(loop.body, values)
    length = min(trips(loop), *(estimate(factor.right) // abs(slope) for factor, slope, _ in wraps))
    pieces = outer.add(For(Symbol("piece"), None, piece.body, Origin.INTERNAL, proceed=more))
    pieces.take_place_of(loop)
    pieces.trips = trips(loop) // length + 1
    loop.indices, loop.trips = (start, piece.bind(stop, "stop", None)), length
    piece.add(loop)
    return outer.body
