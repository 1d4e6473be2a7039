"""Run a function over rows in length-sorted batches that fit in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size
from torch import Tensor

from bias_audit.backends.causal.placement import free_memory
from bias_audit.backends.ranks import ALONE, Ranks
from bias_audit.core.progress import progress

Result = TypeVar("Result")

# Larger batches than these are no faster.
MOST_TOKENS = {"cpu": 1024, "mps": 4096}
_MOST_TOKENS_ON_A_GPU = 32768
GENERATION_TOKENS = 4096
"""The least cap on a batch of prompts to continue. Each step reads every weight, for one token a prompt."""
_SHARE_OF_FREE_MEMORY = 0.5
_MOST_PADDING = 0.25
BYTES_PER_DIMENSION = 24 * 4
"""Peak bytes per token and hidden dimension: a layer holds about 24 float32 copies of the stream."""
BYTES_PER_LOGIT = 3 * 4
"""Peak bytes per logit: a model that caps or scales its logits holds several float32 copies of them."""


@dataclass(frozen=True)
class Padded:
    """Holds token sequences padded on the right, where a causal model cannot see the padding."""

    input_ids: Tensor
    attention_mask: Tensor

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]], device: torch.device) -> "Padded":
        """Pad the sequences to the length of the longest, and build their attention mask."""
        width = max(map(len, sequences))
        # Any token will do as padding, so a tokenizer needs no pad token.
        ids = [[*sequence, *[0] * (width - len(sequence))] for sequence in sequences]
        lengths = torch.tensor([len(sequence) for sequence in sequences], device=device)
        mask = torch.arange(width, device=device) < lengths[:, None]
        return cls(torch.tensor(ids, device=device), mask.long())

    @property
    def last(self) -> Tensor:
        """Return the position of each row's last real token."""
        return self.attention_mask.sum(dim=1) - 1


class Batcher:
    """Splits rows into batches, divides them among the ranks, and calls a function `work` on each batch.

    `work` gets the indices of one batch's rows. If memory runs out, it is retried with half as many rows.
    """

    def __init__(
        self, device: torch.device, token_bytes: int, size: int | None = None, ranks: Ranks = ALONE
    ) -> None:
        self.device = device
        self.devices = {device}
        """Every device that a batch passes through, and so must fit on."""
        self.token_bytes = token_bytes
        """What one token costs in a forward pass without gradients."""
        self.size = size
        self.ranks = ranks

    def map(
        self,
        lengths: Sequence[int],
        work: Callable[[list[int]], Result],
        label: str,
        token_bytes: int | None = None,
        generates: bool = False,
    ) -> Iterator[tuple[list[int], Result]]:
        """Yield each batch's indices and result, which must be on the CPU: it may come from another rank.

        Work that keeps more in memory than a forward pass does gives its own `token_bytes`.
        """
        mine = sorted(range(len(lengths)), key=lambda row: lengths[row])[self.ranks.index :: self.ranks.count]
        budget = self._token_budget(token_bytes or self.token_bytes, generates)
        # On a CPU padding costs as much as text, but less than a further batch's steps of generation.
        most_padding = _MOST_PADDING if self.device.type == "cpu" and not generates else 1
        batches = self._work_through(mine, lengths, work, budget, most_padding)
        with progress(label, len(lengths)) as bar:
            while finished := [batch for batch in self.ranks.exchange(next(batches, None)) if batch]:
                bar.update(sum(len(rows) for rows, _ in finished))
                yield from finished

    def gather(
        self,
        lengths: Sequence[int],
        work: Callable[[list[int]], Sequence[Tensor]],
        label: str,
        token_bytes: int | None = None,
    ) -> list[Tensor]:
        """Run `work`, which returns tensors with one entry per row, and join them in row order on the CPU."""
        gathered: list[Tensor] = []
        for rows, parts in self.map(lengths, lambda rows: [p.cpu() for p in work(rows)], label, token_bytes):
            gathered = gathered or [part.new_empty((len(lengths), *part.shape[1:])) for part in parts]
            for whole, part in zip(gathered, parts, strict=True):
                whole[torch.tensor(rows, device="cpu")] = part
        return gathered

    def _work_through(
        self,
        waiting: list[int],
        lengths: Sequence[int],
        work: Callable[[list[int]], Result],
        budget: int,
        most_padding: float,
    ) -> Iterator[tuple[list[int], Result]]:
        """Yield each batch's rows and result. The longest go first, so a lack of memory shows at once."""
        most_rows = self.size or len(waiting)
        while waiting:
            rows = self._next_batch(waiting, lengths, budget, most_rows, most_padding)
            try:
                result = work(rows)
            except RuntimeError as error:
                if len(rows) == 1 or not _is_out_of_memory(error):
                    raise
            else:
                del waiting[-len(rows) :]
                yield rows, result
                continue
            # Outside the handler, whose traceback holds the failed batch's tensors.
            clear_device_cache(garbage_collection=True)
            most_rows = len(rows) // 2
            budget = most_rows * lengths[rows[0]]

    def _token_budget(self, token_bytes: int, generates: bool) -> int:
        """Return the most tokens that one batch may hold, given the devices' free memory."""
        fitting = int(_SHARE_OF_FREE_MEMORY * min(map(free_memory, self.devices)) / token_bytes)
        most = MOST_TOKENS.get(self.device.type, _MOST_TOKENS_ON_A_GPU)
        return min(fitting, max(most, GENERATION_TOKENS) if generates else most)

    def _next_batch(
        self, waiting: list[int], lengths: Sequence[int], budget: int, most_rows: int, most_padding: float
    ) -> list[int]:
        """Return the longest waiting rows that fit the token budget, or the fixed batch size if set."""
        longest = max(lengths[waiting[-1]], 1)
        if self.size:
            return waiting[-most_rows:][::-1]
        rows = waiting[-max(budget // longest, 1) :][::-1]
        return [row for row in rows if lengths[row] >= (1 - most_padding) * longest] or rows


def _is_out_of_memory(error: RuntimeError) -> bool:
    return (
        isinstance(error, torch.OutOfMemoryError)
        or "out of memory" in str(error)
        or should_reduce_batch_size(error)
    )
