"""The uses of a call's heap that are written in place. No header, item, text or buffer overlaps another."""

from llvmlite import ir as llvm

from varjit.compiler.llvm.function import FunctionWriter
from varjit.compiler.llvm.instructions import BYTE, POINTER, WORD
from varjit.graph.heap import DATA, LENGTH, STOP


def use_heap(function: FunctionWriter, name: str, arguments: list[llvm.Value]) -> llvm.Value:
    verb, _, area = name.partition("_")
    if verb in ("load", "store"):
        return _access(function, area, *arguments)
    if name == "varjit_push":
        return _push(function, *arguments)
    return arguments[0] if name == "address" else function.call(name, WORD, *arguments)


def _access(
    function: FunctionWriter, area: str, base: llvm.Value, position: llvm.Value, *stored: llvm.Value
) -> llvm.Value:
    builder, unit = function.builder, BYTE if area == "byte" else WORD
    address = function.step(builder.inttoptr(base, POINTER), position, unit)
    instruction = builder.store(stored[0], address) if stored else builder.load(address, typ=unit)
    instruction.set_metadata("tbaa", function.unit.alias_tag(area))
    return instruction if stored else builder.zext(instruction, WORD)


def _push(function: FunctionWriter, frame: llvm.Value, items: llvm.Value, width: llvm.Value) -> llvm.Value:
    builder, size = function.builder, function.builder.mul(width, WORD(8))
    data, length, stop = (_access(function, "header", items, WORD(word)) for word in (DATA, LENGTH, STOP))
    place = builder.add(data, builder.mul(length, size))
    is_full = builder.icmp_signed(">=", builder.add(place, size), stop)
    with builder.if_else(is_full, likely=False) as (full, roomy):
        with full:
            moved, grown = function.call("varjit_push", WORD, frame, items, width), builder.block
        with roomy:
            _access(function, "header", items, WORD(LENGTH), builder.add(length, WORD(1)))
            stayed = builder.block
    result = builder.phi(WORD)
    result.add_incoming(moved, grown)
    result.add_incoming(place, stayed)
    return result
