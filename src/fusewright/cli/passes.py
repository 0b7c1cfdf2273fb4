"""`fusewright passes`."""

from fusewright.cli import options


def passes(as_json: options.Json = False) -> None:
    """List each target's passes, in the order in which they run."""
    from fusewright.cli.display import print_json, print_table
    from fusewright.pipeline import TARGETS

    listing = {
        name: [{"name": each.name, "summary": each.summary} for each in target.passes]
        for name, target in TARGETS.items()
    }
    if as_json:
        print_json(listing)
        return
    for name, entries in listing.items():
        print_table(f"Target {name}", ["pass", "what it does"], (list(entry.values()) for entry in entries))
