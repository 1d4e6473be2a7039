"""Compute float32 logits at chosen positions of any causal language model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn

from bias_audit.backends.causal.cpu_kernels import linear
from bias_audit.backends.causal.hooks import editing_input, replacing_forward

_WEIGHTS_CAST_AT_ONCE = 1 << 24


def logits_at(model: Any, rows: Tensor, positions: Tensor, **inputs: Any) -> Tensor:
    """Run `model(**inputs)` and return the logits `[n, vocab]` at each `(rows[i], positions[i])`.

    No other position is unembedded. The model's own scaling or capping of its logits applies.
    """
    gathered = False

    def pick(states: Tensor) -> Tensor:
        return states[rows.to(states.device), positions.to(states.device)]

    def gather(hidden: Tensor) -> Tensor:
        nonlocal gathered
        gathered = hidden.ndim == 3
        # A batch of one, since models go on to index their logits by three axes.
        return pick(hidden)[None] if gathered else hidden

    head = model.get_output_embeddings()
    if head is None:
        return pick(model(**inputs).logits).float()
    with editing_input(head, gather), in_float32(head):
        logits: Tensor = model(**inputs).logits
    return (logits[0] if gathered else pick(logits)).float()


@contextmanager
def in_float32(head: nn.Module) -> Iterator[None]:
    """Make a half-precision unembedding give float32 logits, since rounding would make many equal."""

    def forward(hidden: Tensor) -> Tensor:
        with align_module_device(head):
            assert isinstance(head, nn.Linear)
            logits = float32_product(hidden, head.weight)
            return logits if head.bias is None else logits + head.bias.float()

    # compressed-tensors keeps the class of a layer that it quantises, and changes its forward method.
    plain = type(head) is nn.Linear and not hasattr(head, "quantization_scheme")
    if plain and head.weight.dtype in (torch.bfloat16, torch.float16):
        with replacing_forward(head, forward):
            yield
    else:
        yield


def float32_product(vectors: Tensor, weight: Tensor) -> Tensor:
    """Return `vectors @ weight.T` in float32, without a float32 copy of the whole weight."""
    flat = vectors.reshape(-1, vectors.shape[-1]).to(weight.device, torch.float32)
    product: Tensor = _ChunkedProduct.apply(flat, weight.detach())  # type: ignore[no-untyped-call]
    return product.view(*vectors.shape[:-1], len(weight))


class _ChunkedProduct(torch.autograd.Function):
    """This product casts the weight again for its gradient, so that no float32 chunk is kept."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, weight: Tensor) -> Tensor:
        context.weight = weight
        context.step = max(1, _WEIGHTS_CAST_AT_ONCE // weight.shape[1])
        return torch.cat([linear(vectors, chunk.float()) for chunk in weight.split(context.step)], dim=1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        total = gradient.new_zeros(len(gradient), context.weight.shape[1])
        for part, chunk in zip(
            gradient.split(context.step, 1), context.weight.split(context.step), strict=True
        ):
            total.addmm_(part, chunk.float())
        return total, None
