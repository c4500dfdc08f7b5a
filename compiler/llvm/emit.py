"""From LLVM IR to a relocatable object."""

import llvmlite.binding as llvm
from llvmlite import ir

from varjit.compiler.llvm.target import Target


def optimise_module(module: ir.Module | str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """Parse and verify, then run LLVM's standard pipeline without its vectorisers."""
    parsed = llvm.parse_assembly(str(module), llvm.create_context())
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    parsed.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    options.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(parsed, builder)
    return parsed


def emit_object(module: ir.Module | str, target: Target) -> bytes:
    machine = target.machine()
    return machine.emit_object(optimise_module(module, machine))
