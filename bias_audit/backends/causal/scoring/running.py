"""Run a caller's function on each scoring or generation batch, and join the results in the original order."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from bias_audit.backends.causal.model import CausalModel
from bias_audit.backends.causal.scoring.packing import Tree


class Batch(Protocol):
    """Scores or generates for one batch. Its methods return one entry for each request or prompt."""

    def run(self) -> Tensor:
        """Score or generate, under whatever hooks are active. It may be called again under others."""

    def at_context_end(self, values: Tensor) -> Tensor:
        """Return the entries of `values` `[batch, tokens, ...]` at each context's last token.

        `values` is what a hook saw in the first forward pass of `run`.
        """


Work = Callable[[Batch], Sequence[Tensor]]
BatchResults = list[tuple[list[int], list[Tensor]]]
"""For each batch, the indices of its sequences and the tensors that `work` returned."""


def run_rows(
    subject: CausalModel,
    rows: list[Tree],
    batch_of: Callable[[list[Tree]], Batch],
    work: Work,
    label: str,
    token_bytes: int,
    generates: bool = False,
) -> BatchResults:
    """Batch the prefix trees, call `work` on each batch, and return its sequence indices and CPU results."""

    def run(chosen: list[int]) -> list[Tensor]:
        return [part.cpu() for part in work(batch_of([rows[row] for row in chosen]))]

    if not rows:
        return []
    batches = subject.batches.map([len(tree.tokens) for tree in rows], run, label, token_bytes, generates)
    return [([member for row in chosen for member in rows[row].paths], parts) for chosen, parts in batches]


def in_order(results: BatchResults) -> list[np.ndarray]:
    """Concatenate the batches' results, and return them as arrays sorted by sequence index."""
    order = np.argsort([member for members, _ in results for member in members])
    return [torch.cat(parts).numpy()[order] for parts in zip(*(parts for _, parts in results), strict=True)]
