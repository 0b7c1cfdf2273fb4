"""From the text of functions to an object file."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from fusewright.cpu.isa import Isa


def compile_object(functions: Iterable[str], isa: Isa, *, optimize: bool = True) -> bytes:
    """The only optimization before code generation is putting variables into registers."""
    machine = _machine(isa, optimize)
    context = llvm.create_context()
    with llvm.parse_assembly("\n".join(functions), context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        if optimize:
            builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=0))
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.run(module, builder)
        return machine.emit_object(module)  # type: ignore[no-any-return]


@cache
def _machine(isa: Isa, optimize: bool) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join(filter(None, [isa.features, isa.convention.features]))
    return llvm.Target.from_triple(f"{isa.architecture}-unknown-linux-gnu").create_target_machine(
        cpu=isa.cpu, features=features, opt=2 if optimize else 0, reloc="pic", codemodel="small"
    )
