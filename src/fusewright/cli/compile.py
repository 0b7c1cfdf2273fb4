"""`fusewright compile`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from fusewright.cli import options, samples
from fusewright.errors import Error, InputError

IsaNames = Annotated[
    str | None,
    Option("--isa", metavar="NAMES", help="Instruction sets, as in avx2,avx512. By default, this machine's."),
]


def compile(
    path: options.ModelPath,
    isa_names: IsaNames = None,
    shapes: options.Shapes = None,
    input_files: options.InputFiles = None,
    precision: samples.Precision = "f32",
    tolerance: samples.Tolerance = None,
    sample_folder: samples.Samples = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Compile a model into the cache, so that the next start is a warm one."""
    from fusewright import api
    from fusewright.cli.arrays import read_inputs
    from fusewright.cli.display import print_json, print_table
    from fusewright.cli.precision import print_precision
    from fusewright.formats.naming import identified
    from fusewright.runtime.cache.folder import Folder
    from fusewright.runtime.inputs import check_names
    from fusewright.runtime.precision import CPU_PRECISIONS, PrecisionRequest

    inputs = read_inputs(options.parse_input_files(input_files))
    request = PrecisionRequest.checked(
        precision, tolerance, samples.read_sample_folder(sample_folder), CPU_PRECISIONS
    )
    reports, precisions = {}, {}
    for isa in _instruction_sets(isa_names):
        blueprint = api.blueprint(identified(path, trust=trust), options.parse_shapes(shapes), isa, request)
        check_names(inputs, [], [*(spec.name for spec in blueprint.inputs), *blueprint.optional])
        if missing := sorted(blueprint.decisive.keys() - blueprint.optional - inputs.keys()):
            raise InputError(
                f"The structure of {path} depends on {', '.join(map(repr, missing))}. Give each with --input."
            )
        program = blueprint.build(blueprint.variant(inputs))
        reports[isa], precisions[isa] = program.cache, program.precision
        if not program.cache.is_stored:
            raise Error(f"{path} compiles, but is not cached: {program.cache.reason}.")
    folder = Folder.from_environment().path
    if as_json:
        programs = [
            {"isa": isa, "was_cached": r.is_hit, "reason": r.reason, "precision": asdict(precisions[isa])}
            for isa, r in reports.items()
        ]
        print_json({"folder": str(folder), "programs": programs})
    else:
        for report in precisions.values():
            print_precision(report)
        print_table(
            f"Cached in {folder}",
            ["instruction set", "program"],
            ([isa, "was there" if r.is_hit else f"compiled: {r.reason}"] for isa, r in reports.items()),
        )


def _instruction_sets(text: str | None) -> list[str]:
    from fusewright.runtime.machine import ISA_FEATURES, chosen_isa

    names = [chosen_isa()] if text is None else [name.strip() for name in text.split(",")]
    if unknown := [name for name in names if name not in ISA_FEATURES]:
        raise InputError(f"{unknown[0]!r} is not an instruction set. Choose from {', '.join(ISA_FEATURES)}.")
    return list(dict.fromkeys(names))
