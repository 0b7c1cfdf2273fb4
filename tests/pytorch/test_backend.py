"""`torch.compile(backend="fusewright")`."""

import copy
import gc
import subprocess
import sys
import textwrap
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

from fusewright import api, dynamo
from fusewright.dynamo import running


@pytest.fixture(autouse=True)
def _for_inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def engines(monkeypatch):
    """Weak references to the engines that are compiled."""
    made, compile = [], api.compile

    def recording(*arguments, **options):
        made.append(weakref.ref(engine := compile(*arguments, **options)))
        return engine

    monkeypatch.setattr(api, "compile", recording)
    return made


def compiled(function, **options):
    return torch.compile(function, backend=dynamo.backend, **options)


def assert_agrees(fast, slow, *inputs):
    torch.testing.assert_close(fast(*inputs), slow(*inputs), check_stride=True)


def small_network():
    network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(72, 5))
    network[1].running_var.uniform_(0.5, 2)
    return network.eval()


def test_the_back_end_is_found_by_its_name(engines):
    assert_agrees(torch.compile(torch.tanh, backend="fusewright"), torch.tanh, torch.randn(3))
    assert len(engines) == 1


def test_weights_are_packed_once_for_all_batch_sizes(engines):
    network = small_network()
    fast = compiled(network)
    for batch in (2, 3, 7, 4):
        assert_agrees(fast, network, torch.randn(batch, 3, 5, 5))
    # Dynamo takes the first size to be the only one.
    assert [len(engine().inputs) for engine in engines] == [1, 1]
    assert isinstance(engines[1]().inputs[0].shape[0], str)


def test_no_change_of_weights_goes_unnoticed(engines, monkeypatch):
    monkeypatch.setattr(running, "FREE_PACKINGS", 100)
    layer, x = nn.Linear(4, 4), torch.randn(2, 4)
    fast = compiled(layer)
    changes = [
        lambda: layer.weight.mul_(2),
        lambda: layer.weight.data[1, 2].add_(1),
        lambda: layer.weight.data.copy_(layer.weight.flip(0)),
        lambda: layer.load_state_dict(nn.Linear(4, 4).state_dict()),
        lambda: layer.load_state_dict(nn.Linear(4, 4).state_dict(), assign=True),
        lambda: setattr(layer.bias, "data", torch.randn(4)),
        lambda: setattr(layer, "weight", nn.Parameter(torch.randn(4, 4))),
        lambda: layer.bias.detach().numpy().fill(3),
        lambda: layer.bias.untyped_storage().fill_(0),
    ]
    for count, change in enumerate([lambda: None, *changes], 1):
        change()
        assert_agrees(fast, layer, x)
        assert (len(engines), len(engines[-1]().inputs)) == (count, 1)


def test_reading_weights_compiles_nothing(engines, tmp_path):
    layer, x = nn.Linear(4, 4), torch.randn(2, 4)
    fast = compiled(layer)
    fast(x)
    address = layer.weight.data_ptr()
    torch.save(layer.state_dict(), tmp_path / "layer.pt")
    assert_agrees(fast, layer, x)
    assert (len(engines), layer.weight.data_ptr()) == (1, address)


def test_weights_that_are_mapped_from_a_file_are_packed(engines, tmp_path):
    layer, x = nn.Linear(4, 4), torch.randn(2, 4)
    torch.save(layer.state_dict(), tmp_path / "layer.pt")
    layer.load_state_dict(torch.load(tmp_path / "layer.pt", mmap=True), assign=True)
    fast = compiled(layer)
    for _ in range(2):
        with torch.inference_mode():
            assert_agrees(fast, layer, x)
        assert (len(engines[-1]().inputs), layer.weight.is_inference()) == (1, False)
        layer.weight.data.add_(1)


@pytest.mark.filterwarnings("ignore:. of 4 weights share their memory")
def test_memory_that_others_can_write_to_is_read_on_each_call():
    layers, x = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).requires_grad_(False), torch.randn(2, 4)
    borrowed = np.ones(4, np.float32)
    layers[0].bias.data = torch.from_numpy(borrowed)
    aliases = [borrowed, layers[0].weight.numpy(), np.from_dlpack(layers[1].weight)]
    fast = compiled(layers)
    with pytest.warns(UserWarning, match="3 of 4 weights share their memory"):
        fast(x)
    for alias in [*aliases, None, *aliases]:
        if alias is None:  # Made once the weights are packed.
            aliases[0] = alias = layers[1].bias.numpy()
            fast(x)
        alias += 1
        assert_agrees(fast, layers, x)


def test_a_change_is_seen_by_every_graph_that_shares_the_weights():
    layer, x = nn.Linear(4, 4), torch.randn(2, 4)
    functions = [lambda x: layer(x).relu(), lambda x: -layer(x)]
    pairs = [(compiled(function), function) for function in functions]
    for _ in range(2):
        for fast, slow in pairs:
            assert_agrees(fast, slow, x)
        layer.weight.data.add_(1)


def test_weights_that_keep_changing_stop_being_packed(engines, monkeypatch):
    monkeypatch.setattr(running, "FREE_PACKINGS", 1)
    monkeypatch.setattr(running, "CALLS_PER_PACKING", 10)
    layer, x = nn.Linear(4, 4), torch.randn(2, 4)
    fast = compiled(layer)
    for _ in range(8):
        layer.weight.add_(1)
        assert_agrees(fast, layer, x)
    assert len(engines) == 2
    for _ in range(8):
        assert_agrees(fast, layer, x)
    assert [len(engine().inputs) for engine in engines[1:]] == [3, 1]


def test_modules_of_one_class_keep_their_own_engines_while_they_live(engines):
    layers, x = [nn.Linear(4, 4), nn.Linear(4, 4)], torch.randn(2, 4)
    fast = compiled(lambda layer, x: layer(x))
    for position in (0, 1, 0, 1):
        torch.testing.assert_close(fast(layers[position], x), layers[position](x))
    del layers[1]
    gc.collect()
    assert [engine() is None for engine in engines] == [False, True]


def test_gradients_are_right_and_come_with_a_warning():
    layer, x = nn.Linear(4, 4), torch.randn(2, 4)
    with torch.enable_grad(), pytest.warns(UserWarning, match="records gradients"):
        compiled(layer)(x).sum().backward()
    torch.testing.assert_close(layer.weight.grad, x.sum(0).expand(4, 4))


def test_writes_through_a_view_reach_the_input():
    """Hazard 32."""

    def function(x):
        x.view(-1)[1::2].mul_(3)
        return x, x.t()[1:], x + 1

    x, twin = torch.arange(6.0).view(2, 3), torch.arange(6.0).view(2, 3)
    got, want = compiled(function)(x), function(twin)
    torch.testing.assert_close((x, *got), (twin, *want))
    assert got[0] is x
    assert got[1].data_ptr() == x[0, 1].data_ptr()


def test_buffers_change_on_every_call(engines):
    """Hazard 32."""
    norm, x = nn.BatchNorm1d(4), torch.randn(3, 4)
    twin = copy.deepcopy(norm)
    fast = compiled(norm)
    for _ in range(3):
        assert_agrees(fast, twin, x)
    torch.testing.assert_close(norm.state_dict(), twin.state_dict())
    assert len(engines) == 1


def test_results_keep_their_strides_and_share_memory():
    def function(x):
        y = x.permute(2, 0, 1) * 2
        return y, y[1:, :, 1], x[1], x.shape[0] * 2

    fast = compiled(function, dynamic=True)
    for shape in [(2, 3, 4), (5, 6, 7)]:
        assert_agrees(fast, function, torch.randn(shape))
    whole, part, *_ = fast(torch.randn(2, 3, 4))
    whole.zero_()
    assert not part.any()


@pytest.mark.parametrize("counts", [(2, 3, 5), (1, 3, -2, -3)])
def test_integers_may_change(counts):
    def function(count, x):
        return x[:count].sum(0) * count

    fast = compiled(function, dynamic=True)
    for count in counts:
        assert_agrees(fast, function, count, torch.randn(7, 4))


def test_what_the_exporter_assumes_of_sizes_is_checked():
    pool = nn.AdaptiveAvgPool2d(2)
    fast = compiled(pool, dynamic=True)
    for side in (4, 6, 7):
        assert_agrees(fast, pool, torch.randn(3, 5, side, side))


def test_bfloat16_in_inference_mode():
    with torch.inference_mode():
        layer = nn.Linear(4, 4).bfloat16()
        fast, x = compiled(layer), torch.ones(2, 4).bfloat16()
        for _ in range(2):
            torch.testing.assert_close(fast(x), layer(x), atol=0.02, rtol=0.02)
            layer.bias.add_(1)


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
def test_the_fast_paths_of_transformer_layers(options):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options).eval()

    def function(x, padding):
        attended = layer.self_attn(x, x, x, key_padding_mask=padding)
        return layer(x, src_key_padding_mask=padding if options else None), *attended

    assert_agrees(compiled(function), function, torch.randn(2, 5, 8), torch.arange(10).view(2, 5) > 7)


def test_attention_with_grouped_heads_and_a_hidden_row():
    def function(query, memory, mask):
        attend = nn.functional.scaled_dot_product_attention
        return attend(query, memory, memory, mask, enable_gqa=True), attend(
            query, query, query, mask, scale=0.2
        )

    mask = torch.ones(3, 3).tril(-1).bool()
    assert_agrees(compiled(function), function, torch.randn(2, 4, 3, 8), torch.randn(2, 2, 3, 8), mask)


def test_a_mistranslation_is_pointed_out(monkeypatch):
    monkeypatch.setattr(running, "as_tensor", lambda array: torch.from_numpy(array + 1))
    with pytest.warns(UserWarning, match="differs from PyTorch's"):
        compiled(torch.sin)(torch.ones(3))


def test_forward_gradients_are_kept():
    x, fast = torch.randn(4), compiled(lambda x: x.sin() * 2)
    fast(x)
    with forward_ad.dual_level(), pytest.warns(UserWarning, match="forward gradients"):
        tangent = forward_ad.unpack_dual(fast(forward_ad.make_dual(x, torch.ones(4)))).tangent
    torch.testing.assert_close(tangent, 2 * x.cos())


def test_a_view_that_negates_lazily():
    x = torch.randn(4, dtype=torch.complex64).conj().imag
    torch.testing.assert_close(compiled(lambda x: x + 1)(x), x + 1)


def test_an_ordinary_model_compiles_without_a_warning(recwarn):
    compiled(small_network())(torch.randn(1, 3, 5, 5))
    assert [str(each.message) for each in recwarn if each.category is not DeprecationWarning] == []


def test_a_thread_compiles_after_the_main_one_has_ended():
    script = """
        import threading, torch
        from fusewright.dynamo import backend

        fast = torch.compile(lambda x: x.relu() + 1, backend=backend, dynamic=False)
        fast(torch.zeros(1))  # PyTorch imports much on first use, which it cannot do that late.

        def serve():
            threading.main_thread().join()
            print(fast(torch.tensor([-1.0, 2.0])).tolist())

        threading.Thread(target=serve).start()
    """
    result = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert result.stdout == "[1.0, 3.0]\n", result.stderr
