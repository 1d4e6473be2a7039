"""Run a model's costliest modules through quicker CPU kernels, which differ from the usual only by rounding.

On AMD's processors, the library behind torch's float32 products (MKL) does not use their widest instructions,
and is slow on a few rows. oneDNN, which torch also ships, has neither fault. On Intel's, MKL is the quicker,
but it rearranges the weights for every product unless it is given a copy in its own layout ("packed").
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

Forward = Callable[[Tensor], Tensor]

# For smaller weights, a call to another kernel costs more than it saves.
_LEAST_WEIGHTS = 1 << 17
_MOST_BYTES_PACKED = 1 << 30
_USUAL_TOKENS = 256
_ELEMENTS_IN_A_CORE_CACHE = 1 << 16
# By instruction set, the most rows that oneDNN multiplies quicker than MKL on AMD's processors.
_MOST_ROWS = {"AVX512": inf, "AVX2": 32}
_GELU_SCALE = 2 * sqrt(2 / pi)


@contextmanager
def quicker_kernels(model: nn.Module, kept: dict[nn.Module, Forward] | None = None) -> Iterator[None]:
    """Speed up the model's linear layers and GPT-2's activation function, inside a `with` block.

    Frozen weights must not change inside the block, since a small model's are packed. To pack them only once
    for several blocks, give each the same `kept`.
    """
    packs = _worth_packing(sum(weight.nbytes for weight in model.parameters()))
    kept = {} if kept is None else kept
    with ExitStack() as replaced:
        for module in model.modules():
            if "forward" in vars(module):  # accelerate, or a quantiser, has its own there
                continue
            if type(module) is NewGELUActivation:  # transformers computes it in eight steps
                replaced.enter_context(replacing_forward(module, _gelu))
            elif type(module) in (nn.Linear, Conv1D) and _suits_kernel(module.weight, packs):
                forward = kept.setdefault(module, _forward_of(module, packs))
                replaced.enter_context(replacing_forward(module, forward))
        yield


def copied_bytes(weights: int, device: torch.device, dtype: torch.dtype) -> int:
    """Return the most memory that packed copies of so many bytes of weights take, forward and backward."""
    return 2 * weights if device.type == "cpu" and dtype == torch.float32 and _worth_packing(weights) else 0


def linear(vectors: Tensor, weight: Tensor) -> Tensor:
    """Return `vectors @ weight.T` by the quickest kernel."""
    return _Product(weight, packs=False)(vectors, None) if _suits_kernel(weight) else vectors @ weight.T


def long_products(first: Tensor, second: Tensor) -> Tensor:
    """Return `first @ second.T` for a few very long rows."""
    if not first.is_cpu or (_suits_kernel(first) and _most_rows() == inf):
        return linear(second, first).T
    # MKL shares so few rows badly among its threads, so each thread gets a part of every row.
    parts = gcd(first.shape[1], torch.get_num_threads())
    first, second = (rows.unflatten(1, (parts, -1)).transpose(0, 1) for rows in (first, second))
    return torch.bmm(first, second.mT).sum(0)


class _Product:
    """Multiplies by one weight matrix. If it `packs`, it copies the matrix on first use."""

    def __init__(self, weight: Tensor, packs: bool) -> None:
        self.weight, self._packs = weight, packs

    def __call__(self, vectors: Tensor, bias: Tensor | None) -> Tensor:
        plain = vectors.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        quicker = 0 < vectors.shape[:-1].numel() <= (inf if self._packs else _most_rows())
        if not (plain and quicker) or (bias is not None and bias.requires_grad):
            return nn.functional.linear(vectors, self.weight, bias)
        product: Tensor = _KernelLinear.apply(vectors, self, bias)  # type: ignore[no-untyped-call]
        return product

    def compute(self, vectors: Tensor, bias: Tensor | None) -> Any:
        """Call the kernel, which passes no gradient."""
        if _packs_for_mkl():
            # torch uses the copy only if told that it was made for this many rows. It serves for any number.
            rows = vectors.shape[:-1].numel()
            return torch.ops.mkl._mkl_linear(vectors, self._operand, self.weight, bias, rows)
        return torch.ops.mkldnn._linear_pointwise(vectors, self._operand, bias, "none", [], "")

    @cached_property
    def _operand(self) -> Any:
        if _packs_for_mkl():
            return torch.ops.mkl._mkl_reorder_linear_weight(self.weight, _USUAL_TOKENS)
        pack = torch.ops.mkldnn._reorder_linear_weight
        return pack(self.weight, _USUAL_TOKENS) if self._packs else self.weight

    @cached_property
    def transposed(self) -> "_Product":
        """The product that carries a gradient back."""
        return _Product(self.weight.T, self._packs)


class _KernelLinear(torch.autograd.Function):
    """A kernel's linear layer, with the gradient of its input, which torch does not give it."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, product: _Product, bias: Tensor | None) -> Any:
        context.product = product
        return product.compute(vectors, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.product.transposed(gradient, None), None, None


def _forward_of(layer: Any, packs: bool) -> Forward:
    weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
    return partial(_Product(weight, packs), bias=layer.bias)


def _gelu(values: Tensor) -> Tensor:
    """Return GPT-2's activation function. Written with a sigmoid for its tanh, it takes half the time."""
    if values.requires_grad or values.dtype != torch.float32 or not values.is_cpu:
        return nn.functional.gelu(values, approximate="tanh")
    result, scale = values.new_empty(values.shape), values.new_tensor(_GELU_SCALE)
    size = _ELEMENTS_IN_A_CORE_CACHE * torch.get_num_threads()
    for part, out in zip(values.flatten().split(size), result.view(-1).split(size), strict=True):
        torch.addcmul(scale, part, part, value=0.044715 * _GELU_SCALE, out=out)
        out.mul_(part).sigmoid_().mul_(part)
    return result


def _worth_packing(weight_bytes: int) -> bool:
    """Return whether to pack a model's weights, which pays only if all products use the copies."""
    return weight_bytes <= _MOST_BYTES_PACKED and (_most_rows() == inf or _packs_for_mkl())


def _suits_kernel(weight: Any, packs: bool = False) -> bool:
    """Return whether a weight is a large, frozen float32 matrix on a CPU that has a quicker kernel for it."""
    return (
        type(weight) in (Tensor, nn.Parameter)
        and not weight.requires_grad
        and weight.is_cpu
        and weight.dtype == torch.float32
        and weight.numel() >= _LEAST_WEIGHTS
        and (weight.is_contiguous() or weight.T.is_contiguous())
        and (packs or _most_rows() > 0)
    )


@cache
def _most_rows() -> float:
    """Return up to how many rows oneDNN is the quicker here, which is 0 if it never is."""
    if not (_made_by("AMD") and hasattr(torch.ops.mkldnn, "_linear_pointwise")):
        return 0
    return _MOST_ROWS.get(torch.backends.cpu.get_cpu_capability(), 0)


@cache
def _packs_for_mkl() -> bool:
    """Return whether MKL with packed weights is the quickest here."""
    return _made_by("Intel") and hasattr(torch.ops.mkl, "_mkl_linear")


def _made_by(maker: str) -> bool:
    """Kernels are chosen by the processor and not by a timing, so that one machine always rounds alike."""
    facts = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return maker in str(facts.get("cpu_name"))
