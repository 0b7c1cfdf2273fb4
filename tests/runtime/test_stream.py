"""State that a stream carries between calls."""

import copy
import pickle

import numpy as np
import pytest
from engines import normal
from passes.cases import model_of

import fusewright as fw
from fusewright.runtime.stream import FIRST_ROOM
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import Oracle

DECODER = model_of(
    "int64[B,S] tokens, float[B,2,P,4] past",
    """e = Gather(table, tokens) q = Transpose<perm=[0,2,1,3]>(e) ycache = Concat<axis=2>(past, q)
    t = Transpose<perm=[0,1,3,2]>(ycache) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, ycache)""",
    table=normal(10, 2, 4),
)
COUNTER = model_of("float[N,2] x, float[N,2] state", "ystate = Add(state, x) y = Neg(ystate)")


@pytest.fixture(scope="module")
def decoder():
    return fw.compile(DECODER)


def test_a_cache_grows_in_place_from_empty(decoder):
    stream, oracle = decoder.stream({"ycache": "past"}), Oracle(DECODER.SerializeToString())
    past, stores = np.zeros((3, 2, 0, 4), np.float32), set()
    for count in [7, *[1] * 20, 300, 1, 1, 600, 1]:
        tokens = np.random.default_rng(past.size).integers(10, size=(3, count))
        want = oracle.run({"tokens": tokens, "past": past})
        past = want.pop("ycache")
        assert output_error(stream.run({"tokens": tokens}), want) < 1e-5
        np.testing.assert_array_equal(stream.state["past"], past)
        stores.add(*(store.shape[2] for store in stream._stores.values()))
    assert len(stores) == 3


def test_a_failed_call_leaves_the_state_and_streams_are_independent(decoder):
    first, second = (decoder.stream({"ycache": "past"}) for _ in range(2))
    past = normal(1, 2, 5, 4)
    first.run({"tokens": [[1]], "past": past})
    second.run({"tokens": [[2, 3]]})
    before = first.state
    for wrong in ([[10]], [[1], [2]]):
        with pytest.raises(fw.InputError):
            first.run({"tokens": wrong})
    np.testing.assert_equal(first.state, before)
    np.testing.assert_array_equal(before["past"][:, :, :5], past)
    want = decoder.run({"tokens": [[4]], **before})["y"]
    np.testing.assert_array_equal(first.run({"tokens": [[4]]})["y"], want)


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy])
def test_a_copy_goes_its_own_way(decoder, copied):
    first = decoder.stream({"ycache": "past"})
    first.run({"tokens": [[1]]})
    second = copied(first)
    first.run({"tokens": [[2]]})
    second.run({"tokens": [[3]]})
    for stream, last in [(first, 2), (second, 3)]:
        want = decoder.run({"tokens": [[1, last]], "past": np.zeros((1, 2, 0, 4), np.float32)})["ycache"]
        np.testing.assert_array_equal(stream.state["past"], want)


def test_the_state_travels_where_a_stream_cannot(decoder):
    first = decoder.stream({"ycache": "past"})
    first.run({"tokens": [[1, 2]]})
    with pytest.raises(fw.UnsupportedError, match="`state`"):
        pickle.dumps(first)
    engine, state = pickle.loads(pickle.dumps((decoder, first.state)))
    got = engine.stream({"ycache": "past"}).run({"tokens": [[3]], **state})
    np.testing.assert_equal(got, first.run({"tokens": [[3]]}))


def test_only_a_full_store_grows():
    """Another check fails with a store's room as its first size, and has the name that appending has."""
    model = model_of(
        "float[S] x, float[P] past, float[N] table, int64[1] count",
        "ycache = Concat<axis=0>(past, x) y = Neg(ycache) yz = Reshape(table, count)",
    )
    model.graph.node[-1].name = "(Append)"
    stream = fw.compile(model).stream({"ycache": "past"})
    with pytest.raises(fw.InputError, match="Reshape"):
        stream.run({"x": [1], "table": normal(FIRST_ROOM), "count": [1 << 45]})


def test_state_of_a_fixed_size_starts_at_zero_and_can_be_set_and_reset():
    stream, x = fw.compile(COUNTER).stream({"ystate": "state"}), np.ones((3, 2), np.float32)
    assert [stream.run({"x": x})["y"][2, 1] for _ in range(3)] == [-1, -2, -3]
    assert list(stream.run({"x": x, "state": x * 10})) == ["y"]
    assert stream.state["state"][0, 0] == 11
    stream.reset()
    assert stream.run({"x": x})["y"][0, 0] == -1


@pytest.mark.parametrize(
    "carry", [{"nothing": "past"}, {"ycache": "nothing"}, {"y": "past", "ycache": "past"}]
)
def test_wrong_names(decoder, carry):
    with pytest.raises(fw.InputError, match="cannot carry"):
        decoder.stream(carry)
