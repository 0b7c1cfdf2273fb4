"""Parses another framework's protocol buffers without that framework, from a list of the fields we need."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from fusewright.formats.damage import cut_short

_Field = descriptor_pb2.FieldDescriptorProto


class Schema:
    def __init__(self, package: str, **messages: Mapping[str, tuple[int, str]]) -> None:
        """Each field has a number and a type, such as "int64" or "Node". A final "*" makes it repeated."""
        file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package)
        for name, fields in messages.items():
            described = file.message_type.add(name=name)
            for field_name, (number, spelling) in fields.items():
                label = _Field.LABEL_REPEATED if spelling.endswith("*") else _Field.LABEL_OPTIONAL
                field = described.field.add(name=field_name, number=number, label=label)
                if (kind := spelling.removesuffix("*")) in messages:
                    field.type, field.type_name = _Field.TYPE_MESSAGE, f".{package}.{kind}"
                else:
                    field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
        # A pool of our own cannot clash with the framework's, should that be imported too.
        self._package, self._pool = package, descriptor_pool.DescriptorPool()
        self._pool.Add(file)

    def parse(self, name: str, data: bytes) -> Any:
        kind = message_factory.GetMessageClass(self._pool.FindMessageTypeByName(f"{self._package}.{name}"))
        try:
            return kind.FromString(data)
        except message.DecodeError:
            raise cut_short() from None


def read_varint(data: bytes, start: int) -> tuple[int, int]:
    """A varint, and where it ends."""
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise ValueError("a varint does not end")
