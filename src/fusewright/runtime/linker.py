"""Lays our own object files out as one image that runs at any page's address.

They refer to nothing outside themselves, which leaves little to do. LLVM's linker would do it too, but
loading LLVM takes longer than all the rest of a warm start, and 55 MB.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

_WORD = struct.Struct("<I")
_SYMBOL_TABLE, _RELOCATIONS = 2, 4
_IS_WRITABLE, _IS_LOADED = 1, 2
_IS_GLOBAL = 0x10

# The kinds of relocation, by their numbers in the ELF supplements for x86-64 and AArch64.
_RELATIVE_WORDS = (2, 4, 261)
_ARM_BRANCHES = (282, 283)
_ARM_PAGE = 275
#: Offsets within a page, with the logarithm of the unit in which the instruction counts.
_ARM_PAGE_OFFSETS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    #: The names of a symbol table, and the section that relocations apply to.
    link: int
    target: int
    alignment: int


class _Symbol(NamedTuple):
    name: str
    is_global: bool
    section: int
    offset: int


class _ObjectFile:
    def __init__(self, data: bytes) -> None:
        self._data = data
        table, size, count = struct.unpack_from("<40xQ10xHH", data)
        self.sections = [
            _Section(*struct.unpack_from("<4xIQ8xQQIIQ", data, table + n * size)) for n in range(count)
        ]
        (symbols,) = (section for section in self.sections if section.kind == _SYMBOL_TABLE)
        names = self.contents(self.sections[symbols.link])
        self.symbols = [
            _Symbol(names[name : names.index(0, name)].decode(), info >= _IS_GLOBAL, section, offset)
            for name, info, section, offset in struct.iter_unpack("<IBxHQ8x", self.contents(symbols))
        ]

    def contents(self, section: _Section) -> bytes:
        return self._data[section.offset : section.offset + section.size]

    def relocations(self, number: int) -> Iterator[tuple[int, int, int, int]]:
        """The offset, kind, symbol and addend of each that applies to a section."""
        for section in self.sections:
            if section.kind == _RELOCATIONS and section.target == number:
                yield from struct.iter_unpack("<QIIq", self.contents(section))


class Image:
    def __init__(self, *objects: bytes) -> None:
        self.data = bytearray()
        #: Where each function starts.
        self.offsets: dict[str, int] = {}
        for data in objects:
            assert not (missing := undefined_symbols(data)), f"generated code calls {', '.join(missing)}"
            self._add(_ObjectFile(data))

    def _add(self, file: _ObjectFile) -> None:
        starts = {}
        for number, section in enumerate(file.sections):
            if section.flags & _IS_LOADED:
                assert not (section.flags & _IS_WRITABLE and section.size), "generated code has no globals"
                self.data += bytes(-len(self.data) % max(section.alignment, 1))
                starts[number] = len(self.data)
                self.data += file.contents(section)
        places = {n: starts[s.section] + s.offset for n, s in enumerate(file.symbols) if s.section in starts}
        self.offsets |= {s.name: places[n] for n, s in enumerate(file.symbols) if s.is_global}
        for number, start in starts.items():
            for offset, kind, symbol, addend in file.relocations(number):
                (word,) = _WORD.unpack_from(self.data, place := start + offset)
                _WORD.pack_into(self.data, place, word | _field(kind, place, places[symbol] + addend))


def undefined_symbols(data: bytes) -> list[str]:
    return [symbol.name for symbol in _ObjectFile(data).symbols if symbol.name and not symbol.section]


def _field(kind: int, place: int, target: int) -> int:
    """The bits that make the word at `place` refer to `target`."""
    if kind in _RELATIVE_WORDS:
        return (target - place) & 0xFFFFFFFF
    if kind in _ARM_BRANCHES:
        return (target - place) >> 2 & 0x3FFFFFF
    if kind == _ARM_PAGE:
        pages = (target >> 12) - (place >> 12)
        return (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    return (target & 0xFFF) >> _ARM_PAGE_OFFSETS[kind] << 10
