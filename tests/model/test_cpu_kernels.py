import math

import pytest
import torch

from bias_audit.backends.causal import cpu_kernels
from tests.tiny import tiny_model


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Use oneDNN on any processor and for any size, and list the calls to it."""
    if not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("this torch has no oneDNN")
    made, apply = [], cpu_kernels._OneDnnLinear.apply
    monkeypatch.setattr(cpu_kernels, "_LEAST_WEIGHTS", 1)
    monkeypatch.setattr(cpu_kernels, "_most_rows", lambda: math.inf)
    monkeypatch.setattr(cpu_kernels._OneDnnLinear, "apply", lambda *args: made.append(1) or apply(*args))
    return made


@pytest.mark.parametrize("model_type", ["gpt2", "llama"])
def test_logits_and_gradients_are_those_of_the_usual_kernels(model_type, calls):
    model = tiny_model(model_type)

    def observe():
        embedded = model.get_input_embeddings()(torch.arange(14).view(2, 7)).requires_grad_()
        logits = model(inputs_embeds=embedded).logits
        return logits, *torch.autograd.grad(logits[:, -1].logsumexp(1).sum(), embedded)

    with cpu_kernels.quicker_kernels(model):
        found = observe()
    assert calls
    assert not any("forward" in vars(module) for module in model.modules())
    torch.testing.assert_close(found, observe(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("shape", "used"), [((2, 4, 3), True), ((3, 3, 3), False), ((0, 3), False)])
def test_onednn_takes_only_as_many_rows_as_it_is_quicker_on(monkeypatch, calls, shape, used):
    monkeypatch.setattr(cpu_kernels, "_most_rows", lambda: 8)
    layer, vectors = torch.nn.Linear(3, 2).requires_grad_(False), torch.randn(shape)
    with cpu_kernels.quicker_kernels(layer):
        found = layer(vectors)
    assert bool(calls) == used
    torch.testing.assert_close(found, layer(vectors))


def test_a_weight_that_is_being_trained_gets_its_gradient():
    layer = torch.nn.Linear(3, 2)
    with cpu_kernels.quicker_kernels(layer):
        layer(torch.ones(4, 3)).sum().backward()
    assert torch.equal(layer.weight.grad, torch.full((2, 3), 4.0))


@pytest.mark.parametrize(
    ("weights", "device", "dtype", "copied"),
    [
        (1000, "cpu", torch.float32, 2000),
        (1 << 31, "cpu", torch.float32, 0),
        (1000, "cpu", torch.bfloat16, 0),
        (1000, "cuda", torch.float32, 0),
    ],
)
def test_only_a_small_float32_model_on_a_cpu_is_copied(weights, device, dtype, copied):
    assert cpu_kernels.copied_bytes(weights, torch.device(device), dtype) == copied


@pytest.mark.parametrize("length", [1, 7, 6, 64])
def test_long_rows_are_multiplied_whole_however_the_threads_divide_them(monkeypatch, length):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(cpu_kernels, "_most_rows", lambda: 0)
    first, second = torch.randn(3, length), torch.randn(5, length)
    torch.testing.assert_close(cpu_kernels.long_products(first, second), first @ second.T)
