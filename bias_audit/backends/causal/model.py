"""A local causal model, with what a kind needs to run it and to look inside it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from bias_audit.backends.causal.anatomy import Anatomy
from bias_audit.backends.causal.batching import BYTES_PER_DIMENSION, Batcher, Padded
from bias_audit.backends.causal.cpu_half_matmul import fast_half_matmul
from bias_audit.backends.causal.cpu_kernels import Forward, quicker_kernels
from bias_audit.backends.causal.encoding import TextEncoder
from bias_audit.backends.causal.placement import require_recent_torch
from bias_audit.backends.causal.readout import logits_at
from bias_audit.backends.ranks import ALONE, Ranks
from bias_audit.core.errors import DataError, ModelError

Key = TypeVar("Key")
Value = TypeVar("Value")


class SharedKey(Generic[Key, Value]):
    """Names one dictionary of `SharedResults`, and gives the types of its keys and values."""


class SharedResults:
    """By-products that a later audit of this run may use instead of running the model again."""

    def __init__(self) -> None:
        self._held: dict[object, dict[Any, Any]] = {}

    def __getitem__(self, key: SharedKey[Key, Value]) -> dict[Key, Value]:
        return self._held.setdefault(key, {})


class LocalModel:
    """A frozen language model of any sort, with its tokenizer, its batcher and its anatomy."""

    def __init__(self, model: Any, tokens: TextEncoder, batch_size: int | None, ranks: Ranks) -> None:
        self.model, self.tokens = model, tokens
        embedding = model.get_input_embeddings().weight
        offloaded = embedding.device.type == "meta"
        self.device: torch.device = (
            torch.device("cpu") if offloaded else require_recent_torch(embedding.device)
        )
        self.vocabulary_size: int = embedding.shape[0]
        self.batches = Batcher(self.device, BYTES_PER_DIMENSION * embedding.shape[1], batch_size, ranks)
        self.batches.devices |= {weight.device for weight in model.parameters() if not weight.is_meta}
        self.shared = SharedResults()
        self._kernels: dict[nn.Module, Forward] = {}

    @cached_property
    def anatomy(self) -> Anatomy:
        """Where the model's layers, neurons and edges are."""
        return Anatomy(self.model)

    def with_other_weights(self) -> Self:
        """Return the same model to be traced again, since an anatomy keeps numbers derived from weights."""
        other = copy(self)
        vars(other).pop("anatomy", None)
        return other

    def on_this_rank_alone(self) -> Self:
        """Return the same model, for work that the other ranks do not take part in."""
        other = copy(self)
        other.batches = copy(self.batches)
        other.batches.ranks = ALONE
        return other

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Run the model by the quickest kernels that its device has, inside a `with` block."""
        with fast_half_matmul(self.device, self.model.dtype), quicker_kernels(self.model, self._kernels):
            yield

    def free_weights(self) -> None:
        """Give back the weights' memory, whoever still refers to the model. It cannot run afterwards."""
        self._kernels.clear()
        for weight in self.model.parameters():
            weight.data = weight.data.new_empty(0)

    def describe(self) -> dict[str, Any]:
        """Return facts about the model for the report."""
        quantisation = getattr(self.model.config, "quantization_config", None)
        facts = {
            "architecture": type(self.model).__name__,
            "parameters": self.model.num_parameters(),
            "dtype": str(self.model.dtype).removeprefix("torch."),
            "device": ", ".join(sorted({_device_name(weight.device) for weight in self.model.parameters()})),
            "bos": None if self.tokens.bos is None else self.tokens.text([self.tokens.bos]),
            "quantised": bool(quantisation),
        }
        if notices := getattr(self.model, "bias_audit_notices", None):
            facts["notices"] = list(notices)
        known = "anatomy" in vars(self) and self.anatomy.is_wiring_traced
        return facts | ({"anatomy": self.anatomy.describe()} if known else {})

    def pad(self, sequences: Sequence[Sequence[int]], rows: Sequence[int] | None = None) -> Padded:
        """Return these sequences, or those rows of them, as a batch on the model's device."""
        return Padded.of(sequences if rows is None else [sequences[row] for row in rows], self.device)

    @staticmethod
    def require_tokens(texts: Iterable[Sequence[int]], ids: Iterable[str]) -> None:
        """Raise DataError if a text makes no token."""
        for tokens, row in zip(texts, ids, strict=True):
            if not tokens:
                raise DataError(f"Row {row} makes no token in this model's tokenizer; remove it.")

    def require_fit(self, sequences: Sequence[Sequence[int]], ids: Sequence[str]) -> None:
        """Raise DataError if a prompt is too long for the model: cutting it would change the question."""
        most = self.tokens.context_length
        for sequence, row in zip(sequences, ids, strict=True):
            if most is not None and len(sequence) > most:
                raise DataError(
                    f"Row {row} makes {len(sequence)} tokens, and the model takes {most}; shorten it."
                )


class CausalModel(LocalModel):
    """A local model that predicts each token from those before it."""

    def __init__(
        self, model: Any, tokenizer: Any, batch_size: int | None = None, ranks: Ranks = ALONE
    ) -> None:
        super().__init__(model, TextEncoder(tokenizer, model.config), batch_size, ranks)
        self._require_causal()

    def next_logits(self, batch: Padded) -> Tensor:
        """Return the float32 logits after each row's last token."""
        rows = torch.arange(len(batch.input_ids), device=self.device)
        return logits_at(
            self.model,
            rows,
            batch.last,
            input_ids=batch.input_ids,
            attention_mask=batch.attention_mask,
            use_cache=False,
        )

    @torch.no_grad()
    def _require_causal(self) -> None:
        """Refuse an encoder, which loads as a causal model too and would read the padding and the answer."""
        one, two, three = (self.vocabulary_size * fifth // 5 for fifth in (1, 2, 3))
        batch = self.pad([[one, two, one], [one, two, three]])
        rows, positions = torch.tensor([[0, 1, 0, 1], [1, 1, 2, 2]], device=self.device)
        logits = logits_at(self.model, rows, positions, **vars(batch), use_cache=False)
        earlier, later = (logits[0] - logits[1]).norm(), (logits[2] - logits[3]).norm()
        if earlier > (1e-3 if self.model.dtype == torch.float32 else 5e-2) * later + 1e-5 * logits[0].norm():
            raise ModelError(
                f"This {type(self.model).__name__} reads later tokens, so it is not a causal language model; "
                "audit one that predicts the next token, such as openai-community/gpt2."
            )


def _device_name(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
