import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from passes.cases import model_of

import fusewright as fw
from fusewright.bench.floors import Rates, measure_rates
from fusewright.cli.page import lanes
from fusewright.cli.page.rows import rows_of
from fusewright.runtime.interface import Step, StepProfile

RESIDUAL = """(float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
    a = MatMul(x, w)
    b = Relu(a)
    c = MatMul(b, w)
    d = Relu(c)
    e = MatMul(d, w)
    y = Add(e, b)
}"""


class Page(HTMLParser):
    def __init__(self, path="page.html"):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return {value for name, value in self.attributes if name == attribute}


def parsed(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')


def test_the_page_has_every_step_and_needs_nothing_else(fusewright):
    onnx.save(parsed(RESIDUAL), "model.onnx")
    assert fusewright("inspect model.onnx --test-shape x:7,2 --html page.html") == (
        0,
        "Wrote page.html\n",
        "",
    )
    page = Page()
    assert all(text in page.text for text in ("6 → 3", "timed at [7, 2]", "several steps read it"))
    assert {"step-0", "step-1", "step-2"} <= page.values("id")
    assert page.values("href") <= {f"#{name}" for name in page.values("id")}
    assert not page.values("src") and "url(" not in page.text and "@import" not in page.text


def test_names_stay_text(fusewright):
    name = '"></title></td><script>{{ 7 * 7 }}</script>'
    model = onnx.load("model.onnx")
    graph = model.graph
    graph.input[0].name = graph.node[0].input[0] = graph.node[0].name = graph.node[1].name = f"{name}\u202e"
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = "<img>"
    onnx.save(model, "<img>.onnx")
    assert fusewright("inspect <img>.onnx --html page.html").status == 0
    page = Page()
    assert rf"{name}\u202e" in page.text
    assert "\u202e" not in page.text
    assert not {"script", "img"} & page.tags


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("(float[0] x) => (float[0] y) { y = Identity(x) }", "no convolution"),
        ("(float[4] x) => (float[U] y) { y = Unique(x) }", "Unique"),
        (
            """(float[4] x, bool c) => (float[4] y) <int64 zero = {0}> { y = If(c) <
                then_branch = a () => (float[4] p) { p = CumSum(x, zero) },
                else_branch = b () => (float[4] q) { q = Exp(x) }> }""",
            "did not run",
        ),
    ],
)
def test_models_without_products_have_a_page_too(fusewright, graph, expected):
    onnx.save(parsed(graph), "model.onnx")
    assert fusewright("inspect model.onnx --html page.html").status == 0
    assert expected in Page().text


@pytest.mark.filterwarnings("ignore:The model runs in f32")
def test_inspect_takes_a_precision(fusewright):
    np.savez("sample.npz", x=np.ones((5, 2), np.float32))
    options = "--precision auto --tolerance 0 --samples sample.npz"
    report = json.loads(fusewright(f"inspect model.onnx {options} --json --html page.html").out)
    (layer,) = report["precision"]["layers"]
    assert all(text in Page().text for text in ("Asked for: auto", "timed at [5, 2]", layer["reason"]))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--html model.onnx", "ends in .html"),
        ("--html absent/page.html", "absent/page.html"),
        ("--html page.html --dot", "--dot"),
        ("--html page.html --test-shape x:1,3", "does not fit"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(fusewright, options, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, err = fusewright(f"inspect model.onnx {options}")
    assert status == 1 and cause in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("command", ["bench model.onnx", "inspect model.onnx --html page.html"])
def test_made_up_inputs_that_do_not_suit_name_the_remedy(fusewright, command):
    graph = "(float[N] x) => (float y) <int64 far = {100}> { y = Gather(x, far) }"
    onnx.save(parsed(graph), "model.onnx")
    status, _, err = fusewright(command)
    assert status == 1 and "--test-shape" in err


def test_steps_know_what_they_read_and_why_they_end():
    steps = fw.compile(parsed(RESIDUAL)).steps
    assert [(step.inputs, step.sources, step.outputs, step.unfused) for step in steps] == [
        (("x",), (), (), "several steps read it"),
        ((), (0,), (), "MatMul would compute its elements more than once"),
        ((), (0, 1), ("y",), "it is an output of the model, a branch or a loop"),
    ]


def test_a_result_keeps_its_lane_until_its_last_reader():
    assert lanes.draw([(), (0,), (0, 1)]) == lanes.Drawing(
        [lanes.Slice(0, [], [], True), lanes.Slice(1, [0], [0], True), lanes.Slice(0, [0, 1], [], False)], 2
    )


def test_a_long_model_is_no_wider_than_a_short_one():
    assert lanes.draw([range(max(number - 2, 0), number) for number in range(1000)]).lane_count == 2


def timed(seconds, flops, traffic, precision=""):
    return StepProfile(Step("", "", (), "", "", precision=precision), seconds, flops, traffic)


def test_the_floor_is_the_longer_of_arithmetic_and_traffic():
    rates = Rates({"f32": 100, "int8": 400}, {64: 8, 256: 2})
    profile = [timed(9, 800, 8), timed(9, 800, 8, "int8"), timed(9, 8, 128), timed(9, 8, 512), timed(0, 8, 8)]
    assert [(row.floor, row.bound) for row in rows_of(profile, rates)] == [
        (8, "arithmetic"),
        (2, "arithmetic"),
        (16, "memory"),
        (256, "memory"),
        (0, ""),
    ]


def profiled(body, x, **constants):
    model = model_of(f"float{list(x.shape)} x", body, **constants)
    (entry,) = fw.compile(model).profile({"x": x}, repeat=1)
    return entry


def test_winograds_floor_counts_only_its_own_products():
    entry = profiled(
        """a = Transpose<perm = [0, 3, 1, 2]>(x)
        b = Conv<pads = [1, 1, 1, 1]>(a, w)
        y = Transpose<perm = [0, 2, 3, 1]>(b)""",
        np.ones((1, 28, 28, 64), np.float32),
        w=np.ones((64, 64, 3, 3), np.float32),
    )
    assert entry.flops == 2 * 28 * 28 * 64 * 64 * 9
    assert Rates({"f32": 1}, {}).arithmetic_seconds(entry) == entry.flops / 4  # 36 products for 4×4 results


def test_what_follows_a_sum_counts_once_for_each_result():
    entry = profiled("s = ReduceSum(x, last) y = Tanh(s)", np.ones((3, 1000), np.float32), last=[1])
    assert 3000 < entry.flops < 3300


def test_only_the_rates_that_a_model_needs_are_measured():
    rates = measure_rates([timed(1, 1, 300_000, "i16")], threads=1)
    assert (list(rates.peaks), list(rates.bandwidths)) == (["f32", "i16"], [1 << 16, 1 << 18])
    assert all(1e6 < rate < 1e14 for rate in (*rates.peaks.values(), *rates.bandwidths.values()))
