"""The `fusewright` command.

Each command is a module, and imports what it works with only once it runs, so that `--help` answers at once.
"""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import fusewright as fw
from fusewright.cli import bench, compile, inspect, optimize, passes, run, verify
from fusewright.cli.text import paragraph
from fusewright.errors import Error

app = typer.Typer(
    help="Compile neural networks to fused kernels, run them and measure them.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    optimize.optimize,
    verify.verify,
    run.run,
    compile.compile,
    bench.bench,
    inspect.inspect,
    passes.passes,
):
    app.command()(command)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"fusewright {fw.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Declares the options that come before a command."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command line and returns its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        return app(arguments or ["--help"], prog_name="fusewright", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _fail(f"{error.format_message()} (see --help)", error.exit_code)
    except Error as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("There is not enough memory for this model at these sizes.")


def _fail(message: str, status: int = 1) -> int:
    typer.echo(f"error: {paragraph(message)}", err=True)
    return status
