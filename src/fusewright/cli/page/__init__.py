"""The page that `inspect --html` writes: one file, with no script and nothing to fetch."""

from collections import Counter
from collections.abc import Mapping

import jinja2
import numpy as np

import fusewright as fw
from fusewright.bench.floors import measure_rates
from fusewright.cli.page import lanes
from fusewright.cli.page.rows import Total, grouped, rows_of
from fusewright.cli.precision import conclusion
from fusewright.cli.text import shape_text
from fusewright.progress import stage
from fusewright.text import printable


def page_of(title: str, model: fw.Model, engine: fw.Engine, inputs: Mapping[str, np.ndarray]) -> str:
    """Times the engine on these inputs, and this machine's peak rates."""
    with stage("Timing each step"):
        profile = engine.profile(inputs)
    rates = measure_rates(profile, engine.threads)
    rows = rows_of(profile, rates)
    return _template().render(
        title=title,
        model=model,
        engine=engine,
        inputs=inputs,
        rates=rates,
        rows=rows,
        kinds=Counter(row.kind for row in rows),
        total=Total("", rows),
        graph=lanes.draw([row.step.sources for row in rows]),
        choices={layer.name: layer for layer in engine.precision.layers},
        conclusion=conclusion(engine.precision) if engine.precision.requested != "f32" else "",
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(shape=shape_text, grouped=grouped)
    return environment.get_template("page.html")


def _visible(value: object) -> object:
    """Escaping leaves control characters, with which a name could reverse the text around it."""
    return value if hasattr(value, "__html__") else printable(str(value))
