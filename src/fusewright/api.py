"""What `import fusewright` offers."""

from __future__ import annotations

import operator
import os
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fusewright.errors import InputError, UnsupportedError
from fusewright.formats.extensions import has_foreign_readers
from fusewright.formats.naming import Original, identified
from fusewright.runtime.blueprint import Blueprint, Outline
from fusewright.runtime.cache.blueprints import CachedModel, Parsed
from fusewright.runtime.cache.digests import array_digests
from fusewright.runtime.cache.folder import Folder
from fusewright.runtime.cache.origins import origin_of
from fusewright.runtime.call import checked_memory_limit
from fusewright.runtime.engine import Engine
from fusewright.runtime.interface import TensorSpec
from fusewright.runtime.machine import chosen_isa
from fusewright.runtime.pool import checked_threads
from fusewright.runtime.precision import CPU_PRECISIONS, CUDA_PRECISIONS, PrecisionRequest

__all__ = ["Engine", "Model", "compare", "compile", "load", "optimize"]

if TYPE_CHECKING:
    import numpy.typing as npt
    import onnx

    from fusewright.formats.network import Network
    from fusewright.formats.onnx.surgery import OnnxFile
    from fusewright.pipeline.compiling import Tuning
    from fusewright.pipeline.sources import Source
    from fusewright.rewrite import Rule
    from fusewright.runtime.parcels import Parcel
    from fusewright.verify.optimizing import Report
    from fusewright.verify.verdict import Verdict


class Model:
    """A model that has been read. Nothing changes it: compiling works on a copy."""

    def __init__(self, network: Network, report: Report | None = None) -> None:
        self._network = network
        #: What `optimize` did and checked, if that made this model.
        self.report = report
        #: What keeps the model's files in place, if they are temporary.
        self._home: object = None

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self._network.inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self._network.outputs

    def operators(self) -> Counter[str]:
        """How many nodes there are of each operator, nested graphs included."""
        return Counter(node.op.name for node in self._network.graph.all_nodes())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes ONNX. A failure leaves an existing file as it was."""
        from fusewright.formats.onnx.writer import save_onnx

        save_onnx(self._network, Path(path))

    def to_onnx(self) -> onnx.ModelProto:
        from fusewright.formats.onnx.writer import to_onnx

        return to_onnx(self._network)

    def to_dot(self) -> str:
        """The graph, for Graphviz."""
        from fusewright.ir.printing import to_dot

        return to_dot(self._network.graph)

    def __str__(self) -> str:
        from fusewright.ir.printing import to_text

        return to_text(self._network.graph)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reloaded, (self._parcel(), self.report)

    def _parcel(self) -> Parcel:
        from fusewright.runtime.forking import delaying_forks
        from fusewright.runtime.parcels import packed

        with delaying_forks():
            return packed(self.save)


def _reloaded(parcel: Parcel, report: Report | None) -> Model:
    """Pickles name this function."""
    source, home = _opened(parcel)
    model = load(source)
    model.report, model._home = report, home
    return model


def _opened(parcel: Parcel) -> tuple[Source, object]:
    """The model, and what keeps its files in place."""
    if isinstance(parcel, bytes):
        return parcel, None
    from fusewright.runtime.parcels import Unpacked

    return (files := Unpacked(parcel)).model, files


def load(source: Source | Model, *, example_inputs: object = None, trust: bool = False) -> Model:
    """Reads a model.

    A path names a file or a folder of any format. ONNX may also be bytes or a `ModelProto`, and PyTorch an
    `ExportedProgram`, or an `nn.Module` with `example_inputs`. A `.pt2` file can run any code when it is
    loaded, and so needs `trust`. Every function that takes a model takes it in these ways.
    """
    from fusewright.runtime.forking import delaying_forks

    with delaying_forks():
        from fusewright.pipeline.sources import read_source

        source = identified(source, example_inputs, trust)
        return source if isinstance(source, Model) else Model(read_source(source))


def optimize(
    source: Source | Model,
    *,
    output: str | os.PathLike[str] | None = None,
    verify: bool = True,
    require_verified: bool = False,
    samples: Sequence[Mapping[str, npt.ArrayLike]] | None = None,
    test_shapes: Mapping[str, Sequence[int]] | None = None,
    target: str = "onnx",
    opset: int | None = None,
    decompose: Collection[str] = (),
    allow: Collection[str] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    channels_last: Collection[str] = (),
    freeze_weights: bool = False,
    keep: Sequence[str] = (),
    skip: Collection[str] = (),
    add: Sequence[str] = (),
    rules: Sequence[Rule] = (),
    dump_after: Mapping[str, str | os.PathLike[str]] | None = None,
    precision: str = "f32",
    tolerance: float | None = None,
    narrow: Collection[str] | None = None,
    keep_f32: Collection[str] = (),
    example_inputs: object = None,
    trust: bool = False,
) -> Model:
    """Rewrites a model into a smaller and faster one, and checks that the two agree.

    A rule that makes them differ is left out, and named in the result's `report`. With `output`, the very
    file that was checked is put there. A `precision` of "f16", "bf16" or "int8" narrows the layers that
    the `tolerance` allows, as measured on the `samples`. The other options are those of the command.
    """
    from fusewright.pipeline.exporting import Options
    from fusewright.pipeline.file_targets import file_target
    from fusewright.tune.files import FilePrecision, optimize_to_precision
    from fusewright.verify.optimizing import Checks

    source = identified(source, example_inputs, trust)
    if output and isinstance(source, Original) and Path(output).resolve() in map(Path.resolve, source.files):
        raise InputError(
            f"{output} belongs to the source, and the result is ONNX; name a file such as out.onnx"
        )
    options = Options(
        file_target(target),
        opset=opset,
        skip=skip,
        add=add,
        rules=rules,
        decompose=decompose,
        allow=allow,
        shapes=_checked_shapes(shapes),
        inputs=inputs,
        outputs=outputs,
        keep=keep,
        channels_last=channels_last,
        freeze_weights=freeze_weights,
        dump_after={name: Path(path) for name, path in (dump_after or {}).items()},
    )
    checks = Checks(verify, require_verified, samples or (), _checked_shapes(test_shapes))
    request = FilePrecision.checked(precision, tolerance, narrow, keep_f32, checks)
    path = None if output is None else Path(output)
    return Model(*optimize_to_precision(_file_of(source), options, checks, request, path))


def compare(
    reference: Source | Model,
    other: Source | Model,
    *,
    samples: Sequence[Mapping[str, npt.ArrayLike]] | None = None,
    test_shapes: Mapping[str, Sequence[int]] | None = None,
    example_inputs: object = None,
    trust: bool = False,
) -> Verdict:
    """Checks whether `other` gives the answers of `reference`, as `optimize` does."""
    from fusewright.verify.frameworks import compare_files

    first, second = identified(reference, example_inputs, trust), identified(other, trust=trust)
    return compare_files(_file_of(first), _file_of(second), samples or (), _checked_shapes(test_shapes))


def _file_of(source: Source | Model) -> OnnxFile:
    from fusewright.pipeline.sources import open_source

    return open_source(source._network if isinstance(source, Model) else source)


def _with_rules(source: Source | Model, rules: Sequence[Rule]) -> Model:
    from fusewright.pipeline.exporting import Options
    from fusewright.pipeline.file_targets import RULES_ONLY
    from fusewright.verify.optimizing import Checks, optimize_file

    network, report = optimize_file(_file_of(source), Options(RULES_ONLY, rules=rules), Checks(), None)
    for caveat in (*map(str, report.left_out), *report.verdict.notes):
        warnings.warn(caveat, stacklevel=3)
    return Model(network, report)


def compile(
    source: Source | Model,
    *,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "f32",
    tolerance: float | None = None,
    samples: Sequence[Mapping[str, npt.ArrayLike]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    seed: int | None = None,
    memory_limit: int | None = None,
    rules: Sequence[Rule] = (),
    example_inputs: object = None,
    trust: bool = False,
) -> Engine:
    """Compiles a model to fused kernels.

    `threads` defaults to the processors that this process may use. `shapes` pins inputs to one shape
    each; without it, dynamic dimensions stay dynamic, and a new size compiles nothing. With a `seed`,
    random operators give the same sequence of draws every time. Your own `rules` are applied first and
    checked as in `optimize`; a warning names any that is left out. A call that needs more than `memory_limit`
    bytes for its intermediate results and outputs raises `InputError` instead of allocating them.

    `precision` may be "bf16", "i16" or "int8" for the layers that this makes faster, or "auto" for the
    fastest mix whose error stays within `tolerance`. "int8" and "auto" need `samples`: a few real inputs.
    `Engine.precision` reports the outcome.

    With `device="cuda"` the model runs on PyTorch's current GPU, in "f32", "f16", "bf16" or "auto", and
    inputs that are CUDA tensors give outputs that stay there.

    What is compiled for the CPU from a path or bytes is cached on disk, which `Engine.cache` reports on.
    """
    if device not in ("cpu", "cuda"):
        raise UnsupportedError(f'device={device!r} is not available; use "cpu" or "cuda"')
    offered = CUDA_PRECISIONS if device == "cuda" else CPU_PRECISIONS
    request = PrecisionRequest.checked(precision, tolerance, samples, offered)
    if seed is not None and not (isinstance(seed, int) and seed >= 0):
        raise InputError(f"seed must be None or a whole number that is not negative, not {seed!r}")
    if memory_limit is not None and device == "cuda":
        raise UnsupportedError('memory_limit is for the CPU; leave it out with device="cuda"')
    memory_limit = checked_memory_limit(memory_limit)
    source = identified(source, example_inputs, trust)
    if rules:
        from fusewright.runtime.forking import delaying_forks

        with delaying_forks():
            source = _with_rules(source, rules)
    pinned = _checked_shapes(shapes)
    if device == "cuda":
        from fusewright.tune.cuda import cuda_blueprint

        model = load(source)
        outline: Outline = cuda_blueprint(model._network, pinned, request)
        pack: Callable[[], Parcel] = model._parcel
    else:
        unlimited, pack = _cpu_model(source, pinned, chosen_isa(), request, threads)
        outline = replace(unlimited, memory_limit=memory_limit)
    options = dict(
        request.options, device=device, threads=threads, shapes=pinned, seed=seed, memory_limit=memory_limit
    )
    first = next(iter(request.samples), None)
    return Engine(outline, threads, seed, first, lambda: (_rebuilt, (pack(), options)))


def _rebuilt(parcel: Parcel, options: Mapping[str, Any]) -> Engine:
    """Pickles name this function."""
    source, home = _opened(parcel)
    engine = compile(source, **options)
    engine._home = home
    return engine


def _checked_shapes(shapes: Mapping[str, Sequence[int]] | None) -> dict[str, tuple[int, ...]]:
    try:
        return {name: tuple(map(operator.index, shape)) for name, shape in sorted((shapes or {}).items())}
    except (AttributeError, TypeError):
        raise InputError(
            f'give shapes as whole numbers by input, as in {{"x": (1, 3, 224, 224)}}, not {shapes!r}'
        ) from None


def blueprint(
    source: Source | Model,
    shapes: Mapping[str, Sequence[int]],
    isa: str,
    request: PrecisionRequest,
    threads: int | None = None,
) -> Blueprint:
    """Of an `identified` source: through the cache, if it is a path or bytes. Only a miss compiles."""
    return _cpu_model(source, _checked_shapes(shapes), isa, request, threads)[0]


def _cpu_model(
    source: Source | Model,
    pinned: Mapping[str, tuple[int, ...]],
    isa: str,
    request: PrecisionRequest,
    threads: int | None,
) -> tuple[Blueprint, Callable[[], Parcel]]:
    """Its blueprint, and how to pack it for another process."""
    folder = Folder.from_environment()

    def tuning() -> Tuning | None:
        if request.name == "f32":
            return None
        from fusewright.tune.cpu import tuning_for

        return tuning_for(request, checked_threads(threads))

    if has_foreign_readers() or (origin := origin_of(source, folder)) is None:
        from fusewright.runtime.forking import delaying_forks

        with delaying_forks():
            from fusewright.pipeline.compiling import blueprint_of

            model = load(source)
            uncached = blueprint_of(model._network, pinned, isa, tuning())
        return replace(uncached, build=delaying_forks()(uncached.build)), model._parcel

    def parse(data: bytes | Original) -> Parsed:
        from fusewright.pipeline.compiling import ParsedModel

        return ParsedModel(data, origin.path, pinned, isa, tuning())

    def translate(data: bytes | Original) -> Parcel:
        from fusewright.pipeline.sources import Contents

        return Model(Contents(data, origin.path).take_network())._parcel()

    options = pinned, request.name, request.tolerance, list(map(array_digests, request.samples))
    cached = CachedModel(origin, parse, folder, options, isa)
    return cached.blueprint(), lambda: cached.contents(translate)
