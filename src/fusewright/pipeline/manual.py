"""The text of docs/passes.md, made from the registry."""

from collections.abc import Iterable, Mapping, Sequence

from fusewright.passes.origins import ORIGINS
from fusewright.pipeline.cuda_target import AFTER_PRECISION, BEFORE_PRECISION
from fusewright.pipeline.file_targets import FILE_TARGETS, OPTIONAL_PASSES
from fusewright.pipeline.targets import CPU
from fusewright.rewrite import Pass

_INTRODUCTION = """# Passes

`fusewright passes --markdown` writes this page, and `fusewright passes` lists each target's passes in order.
`optimize --skip` takes the name of a pass or of one of its rules. A pass without a target runs with `--add`.
"""
_EQUIVALENTS = """## Equivalents

What stands for each pass of Paddle, Grappler and MindSpore Lite. Paddle's sequence passes work on packed
(LoD) tensors; these work on the dense forms that ONNX has.
"""


def passes_by_target() -> Mapping[str, Sequence[Pass]]:
    engines = {"cpu": CPU.passes, "cuda": (*BEFORE_PRECISION.passes, *AFTER_PRECISION.passes)}
    return engines | {name: target.passes for name, target in FILE_TARGETS.items()}


def manual() -> str:
    targets = passes_by_target()
    known = dict.fromkeys(
        (*(each for passes in targets.values() for each in passes), *OPTIONAL_PASSES.values())
    )
    rows = (
        (
            f"`{each.name}`",
            each.summary,
            ", ".join(name for name, passes in targets.items() if each in passes),
            _code([*(rule.name for rule in each.rules), *(sweep.__name__ for sweep in each.sweeps)]),
        )
        for each in sorted(known, key=lambda each: each.name)
    )
    equivalents = ((f"`{o.name}`", o.project, _code(o.passes), o.how) for o in ORIGINS)
    return "\n".join(
        [
            _INTRODUCTION,
            _table(("pass", "what it does", "targets", "rules"), rows),
            _EQUIVALENTS,
            _table(("their pass", "project", "ours", "how"), equivalents),
        ]
    )


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (headers, ["---"] * len(headers), *rows))
