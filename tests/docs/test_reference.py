"""The reference names all that the package offers, and nothing that it does not."""

import ast
import inspect
import re

import pytest
import typer.main
from passes.cases import model_of

import fusewright as fw
import fusewright.onnxruntime
from benchmarks.pages import ROOT, tables
from fusewright.cli import app
from fusewright.runtime.precision import LayerChoice

API = dict(tables("docs/api.md"))
COMMANDS = typer.main.get_command(app).commands
FUNCTIONS = [name for name in fw.__all__ if inspect.isfunction(getattr(fw, name))]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def flags(text):
    return {code.split()[0] for code in quoted(text) if code.startswith("-")}


def options_of(command):
    options = (each for each in COMMANDS[command].params if each.param_type_name == "option")
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


def spelled(owner, name):
    """An attribute as its name, and a method as a call with its defaults."""
    if not inspect.ismethod(member := getattr(owner, name)):
        return name
    parameters = inspect.signature(member).parameters.values()
    return f"{name}({', '.join(str(each.replace(annotation=each.empty)) for each in parameters)})"


@pytest.fixture(scope="module")
def objects():
    """One of each class that the API hands out, by the heading of its table."""
    source = model_of("float[N] x", "y = Relu(x)")
    engine, model = fw.compile(source), fw.optimize(source, verify=False)
    (profile,) = engine.profile({"x": [1.0]})
    with fw.patch_onnxruntime() as patch:
        of_engine = engine.stream({}), *engine.inputs, profile, profile.step, engine.cache, engine.precision
        found = engine, *of_engine, LayerChoice("", ""), model, model.report, model.report.verdict, patch
    return {f"`{type(each).__name__}`": each for each in found}


def test_the_public_names_are_the_documented_ones(objects):
    errors = [name for row in API["Errors"] for name in quoted(row["class"])]
    assert API.keys() == {*(f"`fw.{name}`" for name in FUNCTIONS), *objects, "Errors"}
    classes = {name for name in fw.__all__ if f"`{name}`" in objects}
    assert {*FUNCTIONS, *classes, *(name.removeprefix("fw.") for name in errors)} == set(fw.__all__)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_arguments_and_defaults_are_the_documented_ones(name):
    parameters = inspect.signature(getattr(fw, name)).parameters
    defaults = {
        each: quoted(row["default"]) for row in API[f"`fw.{name}`"] for each in quoted(row["argument"])
    }
    assert defaults.keys() == parameters.keys()
    stated = {each: ast.literal_eval(*default) for each, default in defaults.items() if default}
    assert stated == {each: parameters[each].default for each in stated}


def test_the_members_are_the_documented_ones(objects):
    for heading, each in objects.items():
        members = {spelled(each, name) for name in dir(each) if not name.startswith("_")}
        assert {name for row in API[heading] for name in quoted(row["member"])} == members, heading


def test_the_commands_and_their_options_are_the_documented_ones():
    commands, options, *_ = (table.rows for table in tables("docs/cli.md"))
    documented = {quoted(row["command"])[0].split()[0]: set() for row in commands}
    for row in options:
        for command in documented if row["commands"] == "all" else quoted(row["commands"]):
            documented[command] |= flags(row["option"])
    assert documented == {command: options_of(command) for command in COMMANDS}


def test_each_option_of_optimize_stands_beside_its_argument():
    documented = {flag for row in API["`fw.optimize`"] for flag in flags(row["in the command"])}
    assert documented == options_of("optimize") - {"-i", "--verify", "--json"}


def test_the_guide_for_other_optimizers_names_only_options_that_exist():
    rows = dict(tables("docs/migrating.md"))["From onnxsim or OnnxSlim"]
    assert {flag for row in rows for flag in flags(row["`fusewright optimize`"])} <= options_of("optimize")


def test_all_of_onnx_runtimes_interface_is_documented():
    documented = quoted((ROOT / "docs/onnxruntime.md").read_text("utf-8").replace("```", ""))
    assert set(fusewright.onnxruntime.__all__) <= set(documented)
