"""From an ONNX file to the network of a better one."""

import sys
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx
from onnx import helper

from fusewright.errors import InputError
from fusewright.formats.network import Network
from fusewright.formats.onnx.dialect import Dialect
from fusewright.formats.onnx.reader import read_file
from fusewright.formats.onnx.surgery import OnnxFile
from fusewright.formats.onnx.versions import (
    NEWEST_OPSET,
    OLDEST_OPSET,
    opset_imports,
    opsets_of,
    standard_domain,
)
from fusewright.ir import Graph
from fusewright.ir.printing import to_dot, to_text
from fusewright.passes.float_weights import dequantize_weights, room_for_floats
from fusewright.pipeline import interface
from fusewright.pipeline.file_targets import (
    OPTIONAL_FIRST,
    OPTIONAL_LAST,
    OPTIONAL_PASSES,
    FileTarget,
    own_rules,
)
from fusewright.pipeline.sources import reading
from fusewright.rewrite import Pass, Rewriter, Rule
from fusewright.staging import staging

#: How many bytes of constants all rewrites together may add. The rest of a mebibyte is for the nodes.
MAX_GROWTH = 900 << 10


@dataclass(frozen=True)
class Options:
    """See `fusewright.optimize`."""

    target: FileTarget
    opset: int | None = None
    skip: Collection[str] = ()
    add: Sequence[str] = ()
    rules: Sequence[Rule] = ()
    decompose: Collection[str] = ()
    allow: Collection[str] | None = None
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    keep: Sequence[str] = ()
    channels_last: Collection[str] = ()
    freeze_weights: bool = False
    dump_after: Mapping[str, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("skip", "add", "decompose", "allow", "inputs", "outputs", "keep", "channels_last"):
            if isinstance(given := getattr(self, name), str):
                raise InputError(f"{name} is a list of names; write {name}=[{given!r}]")
        passes = [*self.target.passes, *OPTIONAL_PASSES.values()]
        names = {each.name for each in passes}
        parts = {rule.name for each in passes for rule in each.rules}
        parts |= {sweep.__name__ for each in passes for sweep in each.sweeps}
        _check_known(self.skip, names | parts, "a pass or a rule of this target; see `fusewright passes`")
        _check_known(self.dump_after, names, "a pass of this target; see `fusewright passes`")
        _check_known(self.add, OPTIONAL_PASSES, f"an optional pass; those are {', '.join(OPTIONAL_PASSES)}")
        _check_known(self.decompose, {s.name for s in onnx.defs.get_all_schemas()}, "an ONNX operator")
        if not all(isinstance(rule, Rule) for rule in self.rules):
            raise InputError("each of the rules must be a function under @fusewright.rewrite.rule(pattern)")
        if self.opset is not None and self.opset not in range(OLDEST_OPSET, NEWEST_OPSET + 1):
            raise InputError(f"cannot write opset {self.opset}; choose from {OLDEST_OPSET} to {NEWEST_OPSET}")

    @property
    def passes(self) -> list[Pass]:
        own = replace(own_rules, rules=list(self.rules), listed=False)
        first, last = (
            [each for each in optional if each.name in self.add]
            for optional in (OPTIONAL_FIRST, OPTIONAL_LAST)
        )
        chosen = [*first, *self.target.passes, *last]
        return [own if each is own_rules else each for each in chosen if each.name not in self.skip]

    @property
    def dialect(self) -> Dialect:
        allowed = None if self.allow is None else frozenset(self.allow)
        return Dialect(allowed, frozenset(self.decompose), self.target.microsoft)


def _check_known(names: Collection[str], known: Collection[str], what: str) -> None:
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"{unknown[0]!r} is not {what}")


class Export:
    """Rewrites one model, as often as is needed to find a wrong rewrite."""

    def __init__(self, file: OnnxFile, options: Options) -> None:
        self._options = options
        with reading(file.path):
            if options.freeze_weights:
                file = interface.with_frozen_weights(file)
            if options.inputs or options.outputs:
                file = interface.cut_between(file, options.inputs, options.outputs)
            #: The model that the result must agree with.
            self.source = interface.with_shapes(file, options.shapes) if options.shapes else file
            #: Its reading, until the first rewriting changes that.
            self.network = read_file(self.source)
        self._is_fresh = not options.keep

    def rewritten(
        self, banned: Collection[str] = (), edit_count: int | None = None
    ) -> tuple[Network, Rewriter]:
        """Without the `banned` rules, and with only the first `edit_count` edits."""
        options = self._options
        network = self.network if self._is_fresh else interface.read_exposing(self.source, options.keep)
        self._is_fresh = False
        if options.channels_last:
            network = interface.with_channels_last(network, options.channels_last)
        network = replace(network, header=_in_opset(network.header, options.opset), dialect=options.dialect)
        room = room_for_floats(network.graph) if dequantize_weights.name in options.add else 0
        rewriter = Rewriter(
            network.graph,
            options.target.supports(network.opset, network.dialect),
            () if edit_count is None else range(edit_count + 1, sys.maxsize),
            banned={*banned, *options.skip},
            max_growth=MAX_GROWTH + room,
        )
        for each in options.passes:
            each.run(rewriter)
            if edit_count is None and each.name in options.dump_after:
                _dump(network.graph, options.dump_after[each.name])
        if options.keep:
            network = interface.with_outputs(network, len(self.source.model.graph.output))
        return network, rewriter


def _in_opset(header: onnx.ModelProto, opset: int | None) -> onnx.ModelProto:
    if opset is None or opset == opsets_of(header.opset_import).get(""):
        return header
    changed = deepcopy(header)
    others = [entry for entry in header.opset_import if standard_domain(entry.domain)]
    del changed.opset_import[:]
    changed.opset_import.extend([*opset_imports({"": opset}), *others])
    needed = helper.find_min_ir_version_for(changed.opset_import, ignore_unknown=True)
    changed.ir_version = max(header.ir_version, needed)
    return changed


def _dump(graph: Graph, path: Path) -> None:
    with staging(path) as staged:
        staged.write_text((to_dot if path.suffix == ".dot" else to_text)(graph) + "\n", "utf-8")
