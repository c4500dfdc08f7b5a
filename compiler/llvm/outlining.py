"""A body as a function of its own. It reads what it needs from a closure, learnt as it is written."""

from typing import Any

from llvmlite import ir as llvm

from varjit.compiler.llvm.function import FunctionWriter
from varjit.compiler.llvm.instructions import WORD, joined, parts
from varjit.compiler.loops import ir


class Outlined(FunctionWriter):
    """The closure is its first argument, and has `reserved` words before the captured values."""

    def __init__(
        self, parent: FunctionWriter, name: str, signature: llvm.FunctionType, reserved: int, work: int = 0
    ) -> None:
        module = parent.unit.module
        function = llvm.Function(module, signature, module.get_unique_name(name))
        function.linkage = "internal"
        function.attributes.add("noinline")
        super().__init__(parent.unit, function, work)
        self.parent, self.closure, self.reserved = parent, function.args[0], reserved
        self.captured: list[llvm.Value] = []

    def from_closure(self, position: int, kind: llvm.Type) -> llvm.Value:
        return self.entry.load(self.entry.gep(self.closure, [WORD(position)], source_etype=WORD), typ=kind)

    def lookup(self, key: object) -> Any:
        if key not in self.known:
            outside = self.parent.pointer(key) if isinstance(key, ir.Buffer) else self.parent.lookup(key)
            self.known[key] = joined([self.capture(part) for part in parts(outside)])
        return self.known[key]

    def capture(self, value: llvm.Value) -> llvm.Value:
        if isinstance(value, (llvm.Constant, llvm.Function)):
            return value
        self.captured.append(value)
        return self.from_closure(self.reserved + len(self.captured) - 1, value.type)

    def make_closure(self) -> llvm.Value:
        """In the parent, once the body has been written."""
        closure = self.parent.stack(WORD, self.reserved + len(self.captured), align=64)
        for position, value in enumerate(self.captured, self.reserved):
            self.parent.builder.store(value, self.parent.word(closure, position))
        return closure
