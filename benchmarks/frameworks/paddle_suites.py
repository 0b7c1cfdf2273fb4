"""Architectures of PaddleOCR, PaddleDetection, PaddleSeg and PaddleClas, with random weights."""

import importlib.abc
import importlib.util
import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import paddle

from benchmarks.frameworks.paddle_cases import (
    GENERATION,
    Case,
    Sizes,
    floats,
    traced,
    uniform,
    with_statistics,
)
from benchmarks.frameworks.paddle_operators import multiclass_nms

#: What the toolkits import for data sets, metrics and plots. Building a network uses none of them.
UNUSED = (
    *("ppdet.data", "ppdet.engine", "ppdet.metrics", "ppdet.model_zoo", "ppdet.optimizer", "ppdet.slim"),
    *("paddleseg.core", "paddleseg.datasets", "paddleseg.transforms", "ppcls.data", "ppcls.engine"),
    *("filelock", "lap", "matplotlib", "numba", "pycocotools", "skimage", "sklearn", "visualdl"),
    "inference.utils.benchmark",
)


class Hollow(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes the unused packages, and all in them, importable."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_unused = any(f"{name}.".startswith(f"{package}.") for package in UNUSED)
        return ModuleSpec(name, self, is_package=True) if is_unused else None

    def exec_module(self, module: ModuleType) -> None:
        module.__all__, module.__getattr__ = [], MagicMock().__getattr__


sys.meta_path.insert(0, Hollow())


def segmenter(name: str, backbone: str | None = None, **options: object) -> Case:
    def build() -> paddle.nn.Layer:
        models = import_module("paddleseg.models")
        parts = {"backbone": getattr(models.backbones, backbone)()} if backbone else {}
        network = getattr(models, name)(num_classes=4, **parts, **options)
        return with_statistics(network, lambda: network(paddle.randn([2, 3, 128, 128])))

    sizes = [{"n": 1, "h": 128, "w": 160}, {"n": 2, "h": 96, "w": 64}]
    return traced(build, sizes, x=floats("n", 3, "h", "w"))


def classifier(name: str, side: int = 224) -> Case:
    def build() -> paddle.nn.Layer:
        # Its package's own start-up would import the whole prediction pipeline.
        sys.path.insert(0, importlib.util.find_spec("paddleclas").submodule_search_locations[0])
        network = getattr(import_module("ppcls.arch.backbone"), name)()
        return with_statistics(network, lambda: network(paddle.randn([2, 3, side, side])))

    return traced(build, [{"n": 1}, {"n": 2}], x=floats("n", 3, side, side))


def ocr(task: str, module: str, name: str, *sizes: Sizes) -> Case:
    """PaddleOCR's networks live in PaddleX, whose packages and base classes would bring in all of it."""

    class Base(paddle.nn.Layer):
        def __init__(self, config: object) -> None:
            super().__init__()
            self.config = config

    def build() -> paddle.nn.Layer:
        (root,) = importlib.util.find_spec("paddlex").submodule_search_locations
        for folder in Path(root, "inference").glob("**/"):
            package = ModuleType(".".join(folder.relative_to(root).parts))
            package.__path__ = [str(folder)]
            sys.modules.setdefault(package.__name__, package)
        bases = vars(sys.modules["inference.models.common.transformers.transformers"])
        bases.update(PretrainedModel=Base, PretrainedConfig=SimpleNamespace)
        bases.update(BatchNormHFStateDictMixin=type("Mixin", (), {}))
        kind = getattr(import_module(f"inference.models.{task}.modeling.{module}"), name)
        whole = kind(kind.config_class())
        network = paddle.nn.Sequential(whole.model, whole.head)
        return with_statistics(network, lambda: network(paddle.randn([2, 3, sizes[0]["h"], sizes[0]["w"]])))

    return traced(build, sizes, x=floats("n", 3, "h" if task == "text_detection" else 48, "w"))


class Detector(paddle.nn.Layer):
    def __init__(self, network: paddle.nn.Layer) -> None:
        super().__init__()
        self.network = network

    def forward(self, image, im_shape, scale_factor):
        found = self.network({"image": image, "im_shape": im_shape, "scale_factor": scale_factor})
        return found["bbox"], found["bbox_num"], im_shape / scale_factor  # Paddle 3 wants all inputs used.


def _multiclass_nms(boxes, scores, return_index, return_rois_num, trt=False, **options):
    found, index, counts = multiclass_nms(boxes, scores, **options)
    return found, counts, index


def detector(side: int, **settings: Mapping[str, object]) -> Case:
    """`settings` are those of a configuration file, the architecture's first."""

    def build() -> paddle.nn.Layer:
        operators = import_module("ppdet.modeling").ops
        if GENERATION == 3:  # This release of the toolkit spells the operator only for Paddle 2.
            operators.multiclass_nms = _multiclass_nms
        workspace = import_module("ppdet.core.workspace")
        workspace.merge_config({"num_classes": 3, "norm_type": "bn", **settings})
        network = Detector(workspace.create(next(iter(settings))))
        for parameter in network.parameters():
            if parameter.ndim > 1 and parameter.std() < 0.02:  # Heads start out giving all boxes one score.
                deviation = (parameter.size / parameter.shape[0 if parameter.ndim == 4 else 1]) ** -0.5
                parameter.set_value(np.random.normal(0, deviation / 2, parameter.shape).astype("float32"))
        example = paddle.randn([2, 3, side, side]), paddle.full([2, 2], float(side)), paddle.ones([2, 2])
        # Rounding must stay too small to change the order of the detections.
        return with_statistics(network, lambda: network(*example), shift=1)

    inputs = {"im_shape": uniform(side - 9, side, "n", 2), "scale_factor": uniform(0.5, 1, "n", 2)}
    return traced(build, [{"n": 1}, {"n": 2}], image=floats("n", 3, side, side), **inputs)


def nms(kind: str = "MultiClassNMS", **options: object) -> dict[str, object]:
    return {"name": kind, "keep_top_k": 20, "score_threshold": 0.05, "nms_top_k": 200, **options}


def without_scalars(case: Case) -> Case:
    """As Paddle saved it before 2.5, which this architecture's code relies on. The flag stays set."""

    def save(prefix: Path) -> None:
        paddle.set_flags({"FLAGS_set_to_1d": True})
        case.save(prefix)

    return replace(case, save=save)


def yolo(neck: str, suppression: Mapping[str, object], **settings: Mapping[str, object]) -> Case:
    return detector(
        128,
        YOLOv3={
            "backbone": "ResNet",
            "neck": neck,
            "yolo_head": "YOLOv3Head",
            "post_process": "BBoxPostProcess",
        },
        BBoxPostProcess={"decode": {"name": "YOLOBox", "scale_x_y": 1.05}, "nms": suppression},
        **settings,
    )


_RESNET = {"depth": 18, "variant": "d", "return_idx": [1, 2, 3], "freeze_at": -1}

_PAGES = {"n": 1, "h": 96, "w": 128}, {"n": 2, "h": 64, "w": 32}
_LINES = {"n": 1, "h": 48, "w": 160}, {"n": 2, "h": 48, "w": 100}

CASES = {
    "pp_ocr_mobile_det": ocr("text_detection", "pp_ocrv5_mobile_det", "PPOCRV5MobileDet", *_PAGES),
    "pp_ocr_mobile_rec": ocr("text_recognition", "pp_ocrv5_mobile_rec", "PPOCRV5MobileRec", *_LINES),
    "yolov3": yolo("YOLOv3FPN", nms(normalized=False), ResNet=_RESNET),
    "ppyolo": yolo(
        "PPYOLOFPN",
        nms("MatrixNMS", post_threshold=0.05, background_label=-1),
        ResNet=_RESNET | {"depth": 50, "dcn_v2_stages": [3]},
        PPYOLOFPN={"coord_conv": True, "spp": True},
        YOLOv3Head={"iou_aware": True},
    ),
    "ppyoloe": detector(
        128,
        PPYOLOE={
            "backbone": "CSPResNet",
            "neck": "CustomCSPPAN",
            "yolo_head": "PPYOLOEHead",
            "post_process": None,
        },
        CSPResNet={"width_mult": 0.5, "depth_mult": 0.33, "use_large_stem": True},
        CustomCSPPAN={
            "out_channels": [768, 384, 192],
            "spp": True,
            "act": "swish",
            "width_mult": 0.5,
            "depth_mult": 0.33,
        },
        PPYOLOEHead={"nms": nms()},
    ),
    "picodet": detector(
        128,
        PicoDet={"backbone": "LCNet", "neck": "LCPAN", "head": "PicoHeadV2"},
        LCNet={"scale": 0.75, "feature_maps": [3, 4, 5]},
        LCPAN={"out_channels": 96, "use_depthwise": True, "num_features": 4},
        PicoHeadV2={
            "conv_feat": {
                "name": "PicoFeat",
                "feat_in": 96,
                "feat_out": 96,
                "num_fpn_stride": 4,
                "share_cls_reg": True,
                "use_se": True,
            },
            "fpn_stride": [8, 16, 32, 64],
            "feat_in_chan": 96,
            "reg_max": 7,
            "loss_class": {"name": "VarifocalLoss"},
            "cell_offset": 0.5,
            "nms": nms(),
        },
    ),
    "ssd": detector(
        300,
        SSD={"backbone": "VGG", "ssd_head": "SSDHead", "post_process": "BBoxPostProcess"},
        SSDHead={"anchor_generator": {"name": "AnchorGeneratorSSD"}},
        BBoxPostProcess={"decode": {"name": "SSDBox"}, "nms": nms()},
    ),
    "faster_rcnn": detector(
        128,
        FasterRCNN={
            "backbone": "ResNet",
            "neck": "FPN",
            "rpn_head": "RPNHead",
            "bbox_head": "BBoxHead",
            "bbox_post_process": "BBoxPostProcess",
        },
        ResNet=_RESNET | {"return_idx": [0, 1, 2, 3]},
        FPN={"out_channel": 32},
        RPNHead={
            "anchor_generator": {
                "anchor_sizes": [[16], [32], [64], [128], [256]],
                "strides": [4, 8, 16, 32, 64],
            },
            "test_proposal": {"pre_nms_top_n": 50, "post_nms_top_n": 30, "nms_thresh": 0.7},
        },
        BBoxHead={
            "head": "TwoFCHead",
            "bbox_assigner": "BBoxAssigner",
            "roi_extractor": {"resolution": 7, "aligned": True},
        },
        TwoFCHead={"out_channel": 64},
        BBoxPostProcess={"decode": "RCNNBox", "nms": nms()},
    ),
    "pp_liteseg": segmenter("PPLiteSeg", "STDC1"),
    "deeplabv3p": segmenter("DeepLabV3P", "ResNet18_vd"),
    "ocrnet": segmenter("OCRNet", "HRNet_W18_Small_V1", backbone_indices=[0]),
    "bisenet_v2": segmenter("BiSeNetV2"),
    "unet": segmenter("UNet", use_deconv=True),
    "segformer": segmenter("SegFormer", "MixVisionTransformer_B0", embedding_dim=64, align_corners=False),
    "pp_lcnet": classifier("PPLCNet_x1_0", 96),
    "pp_hgnet_v2": classifier("PPHGNetV2_B0", 96),
    "swin": classifier("SwinTransformer_tiny_patch4_window7_224"),
    "deit": classifier("DeiT_tiny_patch16_224"),
    "mobilevit": classifier("MobileViT_XXS", 128),
    "efficientnet": classifier("EfficientNetB0"),
}
if GENERATION == 2:
    CASES["faster_rcnn"] = without_scalars(CASES.pop("faster_rcnn"))
else:  # This release of PaddleDetection can build these only with Paddle 2.
    del CASES["ppyolo"], CASES["ssd"], CASES["faster_rcnn"]
