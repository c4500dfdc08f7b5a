"""Emits code that was written by hand, and so gains little from optimising, in a fraction of the time."""

import llvmlite.binding as llvm

from varjit.compiler.llvm.target import Target


def emit_quickly(text: str, target: Target, level: int) -> bytes:
    """Only put locals in registers, then generate code at this level."""
    machine = target.machine(level)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=0)))
    return machine.emit_object(module)
