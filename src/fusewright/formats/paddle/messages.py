"""The fields that we read of Paddle's protocol buffers."""

from fusewright.formats.protobuf import Schema

SCHEMA = Schema(
    "paddle",
    Program={"blocks": (1, "Block*")},
    Block={"variables": (3, "Variable*"), "operations": (4, "Operation*")},
    Variable={"name": (1, "string"), "type": (2, "Type"), "is_stored": (3, "bool")},
    Type={"kind": (1, "int32"), "dense": (3, "Dense")},
    Dense={"tensor": (1, "Tensor"), "levels": (2, "int32")},
    Tensor={"dtype": (1, "int32"), "shape": (2, "int64*")},
    Operation={
        "inputs": (1, "Slot*"),
        "outputs": (2, "Slot*"),
        "kind": (3, "string"),
        "attributes": (4, "Attribute*"),
    },
    Slot={"name": (1, "string"), "variables": (2, "string*")},
    Attribute={
        "name": (1, "string"),
        "type": (2, "int32"),
        "int": (3, "int32"),
        "float": (4, "float"),
        "string": (5, "string"),
        "ints": (6, "int32*"),
        "floats": (7, "float*"),
        "strings": (8, "string*"),
        "bool": (10, "bool"),
        "bools": (11, "bool*"),
        "block": (12, "int32"),
        "long": (13, "int64"),
        "longs": (15, "int64*"),
        "doubles": (16, "double*"),
        "variable": (17, "string"),
        "variables": (18, "string*"),
        "double": (19, "double"),
        "scalar": (20, "Scalar"),
        "scalars": (21, "Scalar*"),
    },
    Scalar={"bool": (2, "bool"), "long": (3, "int64"), "double": (4, "double")},
)
