"""The intermediate representation: a typed single-assignment graph with symbolic dimensions."""

from fusewright.ir.dims import Dim, Expr, Shape, Symbol
from fusewright.ir.graph import Graph
from fusewright.ir.node import Node, Op, Operand, Permutation, Value, constant
from fusewright.ir.requirements import Relation, Require, Requirement
from fusewright.ir.types import Array, DType, TensorType

__all__ = [
    "Array",
    "DType",
    "Dim",
    "Expr",
    "Graph",
    "Node",
    "Op",
    "Operand",
    "Permutation",
    "Relation",
    "Require",
    "Requirement",
    "Shape",
    "Symbol",
    "TensorType",
    "Value",
    "constant",
]
