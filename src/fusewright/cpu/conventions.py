"""What operating systems ask of generated code.

Objects are ELF for all of them, since only our own linker reads those. So LLVM is always told that the
system is Linux, and the differences are spelled out here.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Convention:
    #: LLVM's name for the calling convention of every function, ours and Python's.
    calls: str = "ccc"
    attributes: str = ""
    #: Those of the processor's features that reserve a register.
    features: str = ""


#: Windows may overwrite what lies below the stack pointer, and grows a stack only a page at a time. Its own
#: compilers call a function to touch those pages, but our objects can call none.
_WINDOWS_STACK = 'noredzone "probe-stack"="inline-asm"'
#: On ARM, Apple and Microsoft keep x18 for themselves, and walk the stack by the frame pointer.
_CHAINED, _X18 = '"frame-pointer"="non-leaf"', "+reserve-x18"

_CONVENTIONS = {
    ("x86_64", "win32"): Convention("win64cc", _WINDOWS_STACK),
    ("aarch64", "win32"): Convention(attributes=f"{_WINDOWS_STACK} {_CHAINED}", features=_X18),
    ("aarch64", "darwin"): Convention(attributes=_CHAINED, features=_X18),
}


def convention_of(architecture: str, system: str) -> Convention:
    """`system` is a value of `sys.platform`. Those that are not named above do as Linux does."""
    return _CONVENTIONS.get((architecture, system), Convention())
