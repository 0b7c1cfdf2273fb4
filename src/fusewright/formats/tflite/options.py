"""An operator's options, under the names and in the forms of TensorFlow's attributes."""

import re
from typing import Any

import tflite

from fusewright.formats.tflite.tensors import names_in, union, vector

_KINDS = names_in(tflite.BuiltinOptions)
_ENUMERATIONS = {
    "fused_activation_function": names_in(tflite.ActivationFunctionType),
    "mode": names_in(tflite.MirrorPadMode),
    "padding": names_in(tflite.Padding),
}
_RENAMED = {"fused_activation_function": "activation", "num_splits": "num_split", "radius": "depth_radius"}
#: TensorFlow lists these for all axes, where TFLite has an option for each spatial one.
_BY_AXIS = {
    "strides": ("stride_d", "stride_h", "stride_w"),
    "dilations": ("dilation_d_factor", "dilation_h_factor", "dilation_w_factor"),
    "ksize": ("filter_height", "filter_width"),
}
_NO_FIELDS = re.compile(r"_.*|Init|GetRootAs.*|.*(Identifier|IsNone|Length|AsNumpy)")


def attributes_of(operator: Any) -> dict[str, Any]:
    attributes: dict[str, Any] = {"custom_options": bytes(vector(operator, "CustomOptions"))}
    if not operator.BuiltinOptionsType():
        return attributes
    options = union(operator.BuiltinOptions(), _KINDS[operator.BuiltinOptionsType()])
    for field in (field for field in vars(type(options)) if not _NO_FIELDS.fullmatch(field)):
        name = re.sub(r"(?<=.)(?=[A-Z])", "_", field).lower()
        value: Any = (
            vector(options, field) if hasattr(options, f"{field}Length") else getattr(options, field)()
        )
        attributes[_RENAMED.get(name, name)] = _ENUMERATIONS[name][value] if name in _ENUMERATIONS else value
    for name, parts in _BY_AXIS.items():
        if parts[-1] in attributes:
            attributes[name] = [1, *(attributes[part] for part in parts if part in attributes), 1]
    return attributes
