"""The pages agree with one another, and with the tree."""

import re
from pathlib import Path

import pytest
from docs.manual import PAGES

from benchmarks.chart import chart
from benchmarks.pages import ROOT, parsed

PACKAGE = ROOT / "src/fusewright"


def nodes(page, *types):
    return [node for node in parsed(page).walk() if node.type in types]


def anchors(page):
    """As GitHub makes them."""
    titles = (heading[0].content.lower() for heading in nodes(page, "heading"))
    return {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}


def links(page):
    """Each as a path and an anchor."""
    for node in nodes(page, "link", "image"):
        path, _, anchor = (node.attrs.get("href") or node.attrs["src"]).partition("#")
        if "://" not in path:
            yield ((ROOT / page).parent / (path or Path(page).name)).resolve(), anchor


def code_in(page):
    return {node.content for node in nodes(page, "code_inline")}


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), path


def test_the_readme_leads_to_every_page():
    assert {(ROOT / page).resolve() for page in PAGES[1:]} <= {path for path, _ in links("README.md")}


def test_the_chart_is_current():
    assert (ROOT / "docs/speed.svg").read_text("utf-8") == chart() + "\n", "run: make docs"


def test_the_readmes_ratios_are_measured_ones():
    headline, measured = (
        set(re.findall(r"\d\.\d+×", (ROOT / page).read_text("utf-8")))
        for page in ("README.md", "docs/performance.md")
    )
    assert headline and headline <= measured


@pytest.mark.parametrize("page", ["docs/architecture.md", "docs/extending.md"])
def test_the_paths_that_are_named_exist(page):
    paths = [code for code in code_in(page) if re.fullmatch(r"\w+/[\w./]*", code)]
    assert [path for path in paths if not ((ROOT / path).exists() or (PACKAGE / path).exists())] == []


def test_the_architecture_names_every_package_and_test_folder():
    packages = {path.stem for path in PACKAGE.iterdir() if not path.name.startswith("_") and has_code(path)}
    tests = {f"tests/{path.name}" for path in (ROOT / "tests").iterdir() if any(path.glob("test_*.py"))}
    assert (packages | tests) - code_in("docs/architecture.md") == set()


def has_code(path):
    return path.suffix == ".py" or any(path.glob("*.py"))
