"""Makes object files executable."""

from collections.abc import Iterable

import llvmlite.binding as llvm
import numpy as np

_ELF_SYMBOL = np.dtype(
    [("name", "<u4"), ("kind", "<u2"), ("section", "<u2"), ("value", "<u8"), ("size", "<u8")]
)


class MachineCode:
    """Loaded code, which lives as long as this object does."""

    def __init__(self, objects: Iterable[bytes]) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine()
        self._linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        for data in objects:
            # The linker would leave such a symbol at address 0, and the process would crash at the call.
            if missing := undefined_symbols(data):
                raise AssertionError(f"generated code calls {', '.join(missing)}")
            self._linker.add_object_file(llvm.ObjectFileRef.from_data(data))
        self._linker.finalize_object()

    def address(self, name: str) -> int:
        address: int = self._linker.get_function_address(name)
        assert address, name
        return address


def undefined_symbols(data: bytes) -> list[str]:
    file = llvm.ObjectFileRef.from_data(data)
    sections = {
        section.name(): section.data()
        for section in file.sections()
        if section.name() in (b".symtab", b".strtab")
    }
    symbols = np.frombuffer(sections[b".symtab"], _ELF_SYMBOL)
    starts = symbols["name"][(symbols["section"] == 0) & (symbols["name"] != 0)]
    return [sections[b".strtab"][start:].partition(b"\0")[0].decode() for start in starts]
