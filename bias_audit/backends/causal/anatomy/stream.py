"""Find a model's residual stream: the layers that pass it on, and how its final state becomes logits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from bias_audit.backends.causal.anatomy.norms import Norm, as_norm
from bias_audit.backends.causal.anatomy.trace import Call, Trace, is_copy
from bias_audit.backends.causal.anatomy.weights import matrix, tensors_agree
from bias_audit.backends.causal.hooks import recording_output, replacing_forward
from bias_audit.backends.causal.readout import float32_product, in_float32
from bias_audit.core.errors import ModelError

_ROWS_UNEMBEDDED_TOGETHER = 128


class _StopForward(Exception):
    """Ends a forward pass once the last wanted layer has run."""


@dataclass(frozen=True)
class Stream:
    """Reads a model's hidden states, skips its layers, and turns hidden states into logits."""

    model: Any
    layers: tuple[nn.Module, ...]
    result_lengths: tuple[int | None, ...]
    width: int
    dtype: torch.dtype
    device: torch.device
    """The device of the last layer's output."""
    final_norm: Norm | None

    def residuals(
        self, input_ids: Tensor, attention_mask: Tensor, layers: Sequence[int], **inputs: Tensor
    ) -> list[Tensor]:
        """Return the hidden states after each of these layers. Later layers do not run."""
        wanted = [range(len(self.layers))[layer] for layer in layers]
        found: dict[int, Tensor] = {}

        def keep(layer: int, hidden: Tensor) -> None:
            found[layer] = hidden.clone()
            if layer == max(wanted):
                raise _StopForward

        with ExitStack() as hooks, suppress(_StopForward):
            for layer in set(wanted):
                hooks.enter_context(recording_output(self.layers[layer], partial(keep, layer)))
            self.model(input_ids=input_ids, attention_mask=attention_mask, **inputs, use_cache=False)
        return [found[layer] for layer in wanted]

    def skipping(self, layer: int, output: Callable[[], Tensor]) -> AbstractContextManager[None]:
        """Return a context in which a layer returns `output()` without running."""
        length = self.result_lengths[layer]

        def forward(*_args: Any, **_kwargs: Any) -> Any:
            return output() if length is None else (output(), *[None] * (length - 1))

        return replacing_forward(self.layers[layer], forward)

    def unembed(self, residual: Tensor) -> Tensor:
        """Return the float32 logits `[n, vocab]` for the last layer's output `[n, width]`.

        This runs the model's own code with its layers skipped, because many models scale or cap their logits.
        """
        hidden = residual.to(self.device, self.dtype)[:, None].contiguous()
        input_ids = torch.zeros(hidden.shape[:2], dtype=torch.long, device=self.input_device)
        with ExitStack() as hooks:
            hooks.enter_context(in_float32(self.model.get_output_embeddings()))
            for layer in range(len(self.layers)):
                hooks.enter_context(self.skipping(layer, lambda: hidden))
            result = self.model(
                input_ids=input_ids, attention_mask=torch.ones_like(input_ids), use_cache=False
            )
        logits: Tensor = result.logits[:, 0].float()
        return logits

    def unembed_each(self, residuals: Sequence[Tensor]) -> Iterator[Tensor]:
        """Yield the logits for each of several outputs of one shape. Small ones share a pass."""
        together = max(1, _ROWS_UNEMBEDDED_TOGETHER // len(residuals[0]))
        for start in range(0, len(residuals), together):
            joined = torch.cat([part.to(self.device) for part in residuals[start : start + together]])
            yield from self.unembed(joined).split(len(residuals[0]))

    def lens(self, vectors: Tensor) -> Tensor:
        """Return what each direction adds to each token's logit, up to a positive factor (the logit lens)."""
        unembedding = matrix(self.model.get_output_embeddings())
        if unembedding.shape[1] != self.width:
            raise ModelError(
                "the model projects its residual stream before unembedding, so it has no logit lens"
            )
        if norm := self.final_norm:
            vectors = norm.centre(vectors.to(norm.gain)) * norm.gain
        return float32_product(vectors, unembedding)

    @property
    def input_device(self) -> torch.device:
        """Return the device on which the model expects its input ids."""
        device: torch.device = self.model.device
        return self.device if device.type == "meta" else device


def find_layers(model: nn.Module, trace: Trace) -> list[Call]:
    """Return the calls of the decoder layers, taken to be the largest ModuleList that ran.

    Raises ModelError unless each runs once and passes its output unchanged to the next.
    """
    lists = [
        [call for call in trace.calls if call.module in members]
        for members in (set(module) for module in model.modules() if isinstance(module, nn.ModuleList))
    ]
    layers = max(lists, key=_parameter_count, default=[])
    if not layers:
        raise ModelError("it has no list of layers")
    if any(trace.call_counts[call.module] > 1 for call in layers):
        raise ModelError("it runs the same layers more than once")
    shape = (*trace.input_ids.shape, layers[0].input.shape[-1])
    if any(call.input.shape != shape or call.output.shape != shape for call in layers):
        raise ModelError("its layers do not pass on one vector for each token")
    if not all(is_copy(after.input.grad_fn, before.output.grad_fn) for before, after in pairwise(layers)):
        raise ModelError("it changes the residual stream between its layers")
    return layers


def find_stream(model: Any, trace: Trace, layers: list[Call]) -> Stream:
    """Build the Stream of a traced model, and check that it reproduces the model's logits."""
    final = layers[-1].output
    later = trace.calls[trace.calls.index(layers[-1]) :]
    norms = (as_norm(call, trace.tolerance) for call in later if is_copy(call.input.grad_fn, final.grad_fn))
    stream = Stream(
        model,
        layers=tuple(call.module for call in layers),
        result_lengths=tuple(call.result_length for call in layers),
        width=final.shape[-1],
        dtype=final.dtype,
        device=final.device,
        final_norm=next(filter(None, norms), None),
    )
    if not tensors_agree(stream.unembed(final.detach().flatten(0, 1)), trace.logits, trace.tolerance):
        raise ModelError("its logits cannot be rebuilt from the last layer's output")
    return stream


def _parameter_count(calls: list[Call]) -> int:
    return sum(
        parameter.numel() for module in {call.module for call in calls} for parameter in module.parameters()
    )
