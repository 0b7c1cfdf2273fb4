"""Which operators a file may use, besides what its opset decides."""

from dataclasses import dataclass

MICROSOFT = "com.microsoft"
#: These only give a tensor a name.
_ALWAYS = ("Constant", "Identity")


@dataclass(frozen=True)
class Dialect:
    #: None allows all.
    allowed: frozenset[str] | None = None
    denied: frozenset[str] = frozenset()
    #: Whether ONNX Runtime's own operators may be used.
    microsoft: bool = False

    def permits(self, op_type: str) -> bool:
        is_listed = self.allowed is None or op_type in self.allowed
        return op_type in _ALWAYS or (is_listed and op_type not in self.denied)
