"""`fusewright passes`."""

from typing import Annotated

from typer import Option

from fusewright.cli import options


def passes(
    markdown: Annotated[bool, Option("--markdown", help="Print the reference page of all passes.")] = False,
    as_json: options.Json = False,
) -> None:
    """List each target's passes, in the order in which they run."""
    from fusewright.cli.display import print_json, print_table
    from fusewright.pipeline.manual import manual, passes_by_target

    listing = {
        name: [{"name": each.name, "summary": each.summary} for each in passes]
        for name, passes in passes_by_target().items()
    }
    if markdown:
        print(manual(), end="")
    elif as_json:
        print_json(listing)
    else:
        for name, entries in listing.items():
            print_table(
                f"Target {name}", ["pass", "what it does"], (list(entry.values()) for entry in entries)
            )
