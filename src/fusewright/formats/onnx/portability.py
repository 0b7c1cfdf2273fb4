"""Whether a node means the same, spelled the same, in another opset."""

from collections.abc import Mapping

import onnx

from fusewright.formats.onnx.scopes import all_nodes
from fusewright.formats.onnx.versions import attribute_value, signature, standard_domain

#: The opsets at which an operator changed in a way that its signature does not show.
_CHANGED: Mapping[str, tuple[int, ...]] = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), (13,)),
    "BatchNormalization": (14,),
    "GridSample": (20,),
    "GroupNormalization": (21,),
    "Resize": (11,),
    "RoiAlign": (16,),
    "Scan": (9,),
    "Split": (18,),
}
#: The opsets at which an operator came to take more, such as negative axes or a scale for each channel.
_EXTENDED: Mapping[str, tuple[int, ...]] = {
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), (13,)),
    "Pad": (19,),
}
_NEGATIVE_AXES = 11


def is_portable(node: onnx.NodeProto, old: int, new: int) -> bool:
    """Nested graphs included."""
    standard = (each for each in all_nodes([node]) if not standard_domain(each.domain))
    return old == new or all(_keeps_meaning(each, old, new) for each in standard)


def _keeps_meaning(node: onnx.NodeProto, old: int, new: int) -> bool:
    before, after = signature(node.op_type, old), signature(node.op_type, new)
    if before is None or after is None:
        return before is None  # One that ONNX never had belongs to no opset.
    if before.since == after.since:
        return True
    borders = _CHANGED.get(node.op_type, ())
    if new < old:
        borders += (*_EXTENDED.get(node.op_type, ()), _NEGATIVE_AXES)
    if any(min(old, new) < border <= max(old, new) for border in borders):
        return False
    given = {attribute.name: attribute_value(attribute) for attribute in node.attribute}
    for name, (spelling, default) in before.attributes.items():
        if name not in after.attributes:
            if spelling in given or (new > old and default is not None):
                return False
        elif after.attributes[name][0] != spelling or (
            spelling not in given and after.attributes[name][1] != default
        ):
            return False
    is_complete = set(after.required_attributes) <= given.keys() and all(
        position < len(node.input) and node.input[position] for position in after.required_inputs
    )
    fits = len(node.input) <= after.max_inputs and len(node.output) <= after.max_outputs
    return (
        is_complete and fits and all(after.inputs.get(name, at) == at for name, at in before.inputs.items())
    )
