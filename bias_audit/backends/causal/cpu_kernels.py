"""Run a model's costliest modules through quicker CPU kernels, which differ from the usual only by rounding.

On AMD's processors, the library behind torch's float32 products (MKL) does not use their widest instructions,
and is slow on a few rows. oneDNN, which torch also ships, has neither fault.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property, partial
from math import gcd, inf, pi, sqrt
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from bias_audit.backends.causal.hooks import replacing_forward

# For smaller weights, a call to oneDNN costs more than it saves.
_LEAST_WEIGHTS = 1 << 17
_MOST_BYTES_PACKED = 1 << 30
_USUAL_TOKENS = 256
# By instruction set, the most rows that oneDNN multiplies quicker than MKL on AMD's processors.
_MOST_ROWS = {"AVX512": inf, "AVX2": 32}
_GELU_SCALE = 2 * sqrt(2 / pi)


@contextmanager
def quicker_kernels(model: nn.Module) -> Iterator[None]:
    """Speed up the model's linear layers and GPT-2's activation function, inside a `with` block.

    Frozen weights must not change inside the block, since a small model's are copied in oneDNN's own layout.
    """
    packs = _worth_packing(sum(weight.nbytes for weight in model.parameters()))
    with ExitStack() as replaced:
        for module in model.modules():
            if "forward" in vars(module):  # accelerate, or a quantiser, has its own there
                continue
            if type(module) is NewGELUActivation:  # transformers computes it in eight steps
                replaced.enter_context(replacing_forward(module, _gelu))
            elif type(module) in (nn.Linear, Conv1D) and _suits_onednn(module.weight):
                replaced.enter_context(replacing_forward(module, _forward_of(module, packs)))
        yield


def copied_bytes(weights: int, device: torch.device, dtype: torch.dtype) -> int:
    """Return the most memory that oneDNN's copies of so many bytes of weights take, forward and backward."""
    return 2 * weights if device.type == "cpu" and dtype == torch.float32 and _worth_packing(weights) else 0


def linear(vectors: Tensor, weight: Tensor) -> Tensor:
    """Return `vectors @ weight.T` by the quickest kernel."""
    return _Product(weight, packs=False)(vectors, None) if _suits_onednn(weight) else vectors @ weight.T


def long_products(first: Tensor, second: Tensor) -> Tensor:
    """Return `first @ second.T` for a few very long rows."""
    if not first.is_cpu or (_suits_onednn(first) and _most_rows() == inf):
        return linear(second, first).T
    # MKL shares so few rows badly among its threads, so each thread gets a part of every row.
    parts = gcd(first.shape[1], torch.get_num_threads())
    first, second = (rows.unflatten(1, (parts, -1)).transpose(0, 1) for rows in (first, second))
    return torch.bmm(first, second.mT).sum(0)


class _Product:
    """Multiplies by one weight matrix with oneDNN. If it `packs`, it copies the matrix on first use."""

    def __init__(self, weight: Tensor, packs: bool) -> None:
        self.weight, self._packs = weight, packs

    def __call__(self, vectors: Tensor, bias: Tensor | None) -> Tensor:
        plain = vectors.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        quicker = 0 < vectors.shape[:-1].numel() <= _most_rows()
        if not (plain and quicker) or (bias is not None and bias.requires_grad):
            return nn.functional.linear(vectors, self.weight, bias)
        product: Tensor = _OneDnnLinear.apply(vectors, self, bias)  # type: ignore[no-untyped-call]
        return product

    @cached_property
    def operand(self) -> Any:
        """The weight as oneDNN gets it."""
        pack = torch.ops.mkldnn._reorder_linear_weight
        return pack(self.weight, _USUAL_TOKENS) if self._packs else self.weight

    @cached_property
    def transposed(self) -> "_Product":
        """The product that carries a gradient back."""
        return _Product(self.weight.T, self._packs)


class _OneDnnLinear(torch.autograd.Function):
    """oneDNN's linear layer, with the gradient of its input, which torch does not give it."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, product: _Product, bias: Tensor | None) -> Any:
        context.product = product
        return torch.ops.mkldnn._linear_pointwise(vectors, product.operand, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.product.transposed(gradient, None), None, None


def _forward_of(layer: Any, packs: bool) -> Callable[[Tensor], Tensor]:
    weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
    return partial(_Product(weight, packs), bias=layer.bias)


def _gelu(values: Tensor) -> Tensor:
    """Return GPT-2's activation function. Written with a sigmoid for its tanh, it takes half the time."""
    if values.requires_grad or values.dtype != torch.float32 or not values.is_cpu:
        return nn.functional.gelu(values, approximate="tanh")
    return values.square().mul_(0.044715 * _GELU_SCALE).add_(_GELU_SCALE).mul_(values).sigmoid_().mul_(values)


def _worth_packing(weight_bytes: int) -> bool:
    """Return whether to copy weights in oneDNN's layout, which pays only if all products go through it."""
    return weight_bytes <= _MOST_BYTES_PACKED and _most_rows() == inf


def _suits_onednn(weight: Any) -> bool:
    """Return whether a weight is a large, frozen float32 matrix on a CPU where oneDNN is the quicker."""
    return (
        type(weight) in (Tensor, nn.Parameter)
        and not weight.requires_grad
        and weight.is_cpu
        and weight.dtype == torch.float32
        and weight.numel() >= _LEAST_WEIGHTS
        and (weight.is_contiguous() or weight.T.is_contiguous())
        and _most_rows() > 0
    )


@cache
def _most_rows() -> float:
    """Return up to how many rows oneDNN is the quicker here, which is 0 if it never is.

    This goes by the processor and not by a timing, so that one machine always rounds the same way.
    """
    facts = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    if "AMD" not in str(facts.get("cpu_name")) or not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        return 0
    return _MOST_ROWS.get(torch.backends.cpu.get_cpu_capability(), 0)
