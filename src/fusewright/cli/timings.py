"""Tables of measured times."""

from collections.abc import Sequence

from fusewright.bench.results import Comparison
from fusewright.cli.display import print_table
from fusewright.cli.text import paragraph, shapes_text
from fusewright.runtime.interface import StepProfile


def print_comparison(model: str, comparison: Comparison) -> None:
    """One row per engine, then the reason for anything that is missing."""
    setting = filter(None, [shapes_text(comparison.input_shapes), f"threads: {comparison.threads}"])
    subject = next(iter(comparison.engines))
    print_table(
        f"{model}: {', '.join(setting)}",
        ["engine", ">ms", ">relative (quartiles)", ">error", ">cold s", ">warm s", ">peak MB"],
        (
            [
                name,
                f"{result.seconds * 1e3:.3f}",
                "" if name == subject else result.relative_time,
                "see note" if result.error is None else f"{result.error:.1e}",
                f"{result.cold_seconds:.2f}",
                f"{result.warm_seconds:.2f}",
                f"{result.peak_bytes / 1e6:.0f}",
            ]
            for name, result in comparison.engines.items()
        ),
    )
    if comparison.oracle:
        print(f"Errors are against {comparison.oracle}.\n")
    for name, note in comparison.notes.items():
        print(f"Note on {name}: {paragraph(note)}\n")


def print_profile(profile: Sequence[StepProfile]) -> None:
    """One row per step, in the order in which they run."""
    total = sum(entry.seconds for entry in profile)
    print_table(
        f"Profile: {total * 1e3:.3f} ms in all",
        ["step", "kind", "operators", "detail", ">µs", ">%", ">GFLOP/s", ">GB/s"],
        (
            [
                entry.step.name,
                entry.step.kind,
                " ".join(entry.step.operators),
                entry.step.detail,
                f"{entry.seconds * 1e6:.1f}",
                _rate(entry.seconds * 100, total),
                _rate(entry.flops / 1e9, entry.seconds),
                _rate(entry.bytes / 1e9, entry.seconds),
            ]
            for entry in profile
        ),
    )


def _rate(amount: float, seconds: float) -> str:
    return f"{amount / seconds:.1f}" if amount and seconds else ""
