import math
from functools import partial
from itertools import product

import pytest
import torch
from transformers.activations import NewGELUActivation

from bias_audit.backends.causal import cpu_kernels
from tests.tiny import tiny_model


@pytest.fixture(autouse=True, params=["onednn", "mkl"])
def calls(request, monkeypatch):
    """Use each kernel on any processor and for any size, and list the calls to it."""
    mkl = request.param == "mkl"
    if not (hasattr(torch.ops.mkl, "_mkl_linear") if mkl else hasattr(torch.ops.mkldnn, "_linear_pointwise")):
        pytest.skip("this torch lacks the kernel")
    made, apply = [], cpu_kernels._KernelLinear.apply
    monkeypatch.setattr(cpu_kernels, "_LEAST_WEIGHTS", 1)
    monkeypatch.setattr(cpu_kernels, "_most_rows", lambda: 0 if mkl else math.inf)
    monkeypatch.setattr(cpu_kernels, "_packs_for_mkl", lambda: mkl)
    monkeypatch.setattr(cpu_kernels._KernelLinear, "apply", lambda *args: made.append(1) or apply(*args))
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


@pytest.mark.parametrize(("inputs", "outputs"), [(768, 2304), (1001, 517)])
def test_one_packed_copy_serves_any_number_of_rows_and_threads(request, calls, inputs, outputs):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    layer = torch.nn.Linear(inputs, outputs).requires_grad_(False)
    cases = list(product([2, 1, 4], [1, 7, 256, 257, 1500]))
    with cpu_kernels.quicker_kernels(layer):
        for threads, rows in cases:
            torch.set_num_threads(threads)
            vectors = torch.randn(rows, inputs)
            torch.testing.assert_close(layer(vectors), vectors @ layer.weight.T + layer.bias)
    assert len(calls) == len(cases)


@pytest.mark.parametrize("shape", [(0, 3), (5, 3), (3, 100_001)])
def test_gelu_is_that_of_transformers_in_any_shape(shape):
    activation, values = NewGELUActivation(), 4 * torch.randn(shape).T
    with cpu_kernels.quicker_kernels(activation):
        found = activation(values)
    torch.testing.assert_close(found, activation(values))


@pytest.mark.parametrize("calls", ["onednn"], indirect=True)
@pytest.mark.parametrize(("shape", "used"), [((2, 4, 3), True), ((3, 3, 3), False), ((0, 3), False)])
def test_onednn_takes_only_as_many_rows_as_it_is_quicker_on(monkeypatch, calls, shape, used):
    monkeypatch.setattr(cpu_kernels, "_most_rows", lambda: 8)
    layer, vectors = torch.nn.Linear(3, 2).requires_grad_(False), torch.randn(shape)
    with cpu_kernels.quicker_kernels(layer):
        found = layer(vectors)
    assert bool(calls) == used
    torch.testing.assert_close(found, layer(vectors))


def test_kept_kernels_pack_a_weight_once_and_others_see_a_changed_one():
    layer, vectors, kept = torch.nn.Linear(3, 2, bias=False).requires_grad_(False), torch.ones(4, 3), {}
    with cpu_kernels.quicker_kernels(layer, kept):
        before = layer(vectors)
    layer.weight *= 2
    for held, factor in ((kept, 1), (None, 2)):
        with cpu_kernels.quicker_kernels(layer, held):
            torch.testing.assert_close(layer(vectors), factor * before)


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
