"""Compiles element operations into loops over arrays, without the rest of the compiler."""

import ctypes

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from varjit.compiler.llvm.elements import Elements, constant, element_type
from varjit.compiler.llvm.target import Target
from varjit.graph.ops.functions import FUNCTIONS

HOST = Target.host()
# The oldest x86 level has no fused multiply-add and no float16 conversion, and runs on any later one.
RUNNABLE = {"host": HOST, **({"x86-64-v2": Target.named("x86-64-v2")} if HOST.is_x86 else {})}
INDEX, POINTER = ir.IntType(64), ir.PointerType()


def optimised(module, target, level=2):
    machine = target.machine(level)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=level))
    passes.getModulePassManager().run(parsed, passes)
    return parsed, machine


def assembly(module, target):
    parsed, machine = optimised(module, target)
    return machine.emit_assembly(parsed)


def link(module, target, level=2):
    engine = llvm.create_mcjit_compiler(*optimised(module, target, level))
    engine.finalize_object()
    return engine


def define_loop(module, target, emit, dtypes, result, lanes, fastmath=False):
    """Defines `loop(count, *arrays)`, where a complex array is two arrays and the results come last."""
    planes = sum(1 + (dtype.kind == "c") for dtype in (*dtypes, result))
    signature = ir.FunctionType(ir.VoidType(), [INDEX, *[POINTER] * planes])
    function = ir.Function(module, signature, module.get_unique_name("loop"))
    entry, body, done = (function.append_basic_block() for _ in range(3))
    ir.IRBuilder(entry).branch(body)
    ir.IRBuilder(done).ret_void()
    builder = ir.IRBuilder(body)
    index, pointers = builder.phi(INDEX), iter(function.args[1:])

    def stored(dtype, width):
        return element_type(np.dtype("u1") if dtype.kind == "b" else dtype, width)

    def address(dtype):
        return builder.gep(next(pointers), [index], source_etype=stored(dtype, 1))

    def load(dtype):
        loaded = builder.load(address(dtype), typ=stored(dtype, lanes), align=1)
        return builder.trunc(loaded, element_type(dtype, lanes))

    operands = [(load(dtype), load(dtype)) if dtype.kind == "c" else load(dtype) for dtype in dtypes]
    answer = emit(Elements(builder, target, fastmath), operands, lanes)
    for part in answer if result.kind == "c" else [answer]:
        assert part.type == element_type(result, lanes)
        builder.store(builder.zext(part, stored(result, lanes)), address(result), align=1)
    following = builder.add(index, INDEX(lanes))
    index.add_incoming(INDEX(0), entry)
    index.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, function.args[0]), body, done)
    return function.name


def applying(name, dtypes, constants=None):
    """The emitter of one function, and its result's dtype."""

    def emit(elements, operands, lanes):
        for position, known in enumerate(constants or ()):
            if known is not None:
                operands[position] = constant(dtypes[position].type(known), dtypes[position], lanes)
        return elements.apply(name, dtypes, operands, lanes, constants)

    return emit, FUNCTIONS[name].result(*dtypes)


def _planes(array):
    return [array.real.copy(), array.imag.copy()] if array.dtype.kind == "c" else [array]


class Loops:
    """Many loops in one module, which is much faster to compile than many modules."""

    def __init__(self, target=HOST, level=1):
        self.target, self.level, self.module, self.engine = target, level, ir.Module(), None

    def add(self, emit, dtypes, result, lanes, fastmath=False):
        name = define_loop(self.module, self.target, emit, dtypes, result, lanes, fastmath)

        def run(*arrays):
            self.engine = self.engine or link(self.module, self.target, self.level)
            size = len(arrays[0])
            padded = size + -size % lanes
            inputs = [plane for array in arrays for plane in _planes(np.resize(array, padded))]
            answer = np.zeros(padded, result)
            outputs = _planes(answer)
            pointers = [ctypes.c_void_p(plane.ctypes.data) for plane in inputs + outputs]
            ctypes.CFUNCTYPE(None)(self.engine.get_function_address(name))(ctypes.c_int64(padded), *pointers)
            if result.kind == "c":
                answer.real, answer.imag = outputs
            return answer[:size]

        return run

    def function(self, name, dtypes, lanes, constants=None, fastmath=False):
        emit, result = applying(name, dtypes, constants)
        return self.add(emit, dtypes, result, lanes, fastmath)
