"""The log-probability of continuations after their contexts."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from bias_audit.backends.causal.batching import BYTES_PER_LOGIT
from bias_audit.backends.causal.encoding import Request
from bias_audit.backends.causal.model import CausalModel
from bias_audit.backends.causal.readout import logits_at
from bias_audit.backends.causal.scoring.forest import inputs_of
from bias_audit.backends.causal.scoring.packing import Sequences, Tree, chains, trees
from bias_audit.backends.causal.scoring.replay import Replay, replayable
from bias_audit.backends.causal.scoring.running import BatchResults, Work, in_order, run_rows
from bias_audit.backends.causal.scoring.slices import scores_in_slices, sliced_log_probabilities
from bias_audit.backends.causal.scoring.support import row_limit

_LOGITS_A_ROW = 1 << 26
_NORMALISED_AT_ONCE_ON_A_CPU = 8  # so that they stay in its cache


@torch.no_grad()
def score(
    subject: CausalModel, requests: Sequence[Request], work: Work, label: str, untouched_layers: int = 0
) -> list[np.ndarray]:
    """Call `work` on each batch of requests, and return its results joined in the requests' order.

    A batch's `run` gives each continuation's summed log-probability, under whatever hooks are active.
    If `work` runs a batch several times, the first `untouched_layers` layers, which its hooks must leave
    alone, run only once.
    """
    if not all(request.context and request.continuation for request in requests):
        raise ValueError("a request needs a context and a continuation")
    sequences = [request.inputs for request in requests]
    limit, replayed = row_limit(subject), replayable(subject, untouched_layers)

    def run(rows: list[Tree], branching: bool) -> BatchResults:
        reads = [sum(len(requests[i].continuation) for i in row.paths) / len(row.tokens) for row in rows]
        logit_bytes = int(min(max(reads, default=0), 1) * BYTES_PER_LOGIT * subject.vocabulary_size)
        batch_of = partial(_Scored, subject, requests, branching, replayed)
        return run_rows(subject, rows, batch_of, work, label, subject.batches.token_bytes + logit_bytes)

    share_read = sum(len(request.continuation) for request in requests) / sum(map(len, sequences))
    most = min(limit, int(_LOGITS_A_ROW / (share_read * subject.vocabulary_size)))
    packed = trees(sequences, [i for i, sequence in enumerate(sequences) if len(sequence) <= limit], most)
    plain = chains(sequences, [i for i, sequence in enumerate(sequences) if len(sequence) > limit])
    return in_order(run(packed, branching=True) + run(plain, branching=False))


def read_next_logits(
    subject: CausalModel, prompts: Sequences, read: Callable[[Tensor], Sequence[Tensor]], label: str
) -> list[np.ndarray]:
    """Call `read` on the logits that follow each batch of prompts, and join its results in their order."""
    requests = [Request(prompt, [0]) for prompt in prompts]  # no continuation is scored, so any will do
    return score(subject, requests, lambda batch: read(cast(_Scored, batch).next_logits()), label)


class _Scored:
    """One batch of requests, packed so that each position whose logits are needed is unembedded once."""

    def __init__(
        self,
        subject: CausalModel,
        requests: Sequence[Request],
        branching: bool,
        replayed: int,
        rows: list[Tree],
    ) -> None:
        self._subject, self._replay = subject, Replay(subject, replayed)
        self._inputs = inputs_of(subject, rows, branching)
        read: dict[tuple[int, int], int] = {}
        slots, targets = [], []
        for row, tree in enumerate(rows):
            for member, path in tree.paths.items():
                nodes = path[len(requests[member].context) - 1 :]
                slots.append([read.setdefault((row, node), len(read)) for node in nodes])
                targets.append(requests[member].continuation)
        self._rows, self._nodes = torch.tensor(list(read), device=subject.device).T
        self._slots, self._targets = subject.pad(slots).input_ids, subject.pad(targets)
        # Decided here, since `run` may be called under hooks, which would disturb the check.
        self._in_slices = scores_in_slices(subject, len(read))

    def run(self) -> Tensor:
        slots, targets = self._slots, self._targets.input_ids
        if self._in_slices:
            found = sliced_log_probabilities(self._subject, self._logits, slots.cpu(), targets.cpu())
        else:
            logits = self._logits()
            at_once = _NORMALISED_AT_ONCE_ON_A_CPU if logits.is_cpu else len(logits)
            totals = torch.cat([part.logsumexp(dim=1) for part in logits.split(at_once)])
            slots, targets = slots.to(logits.device), targets.to(logits.device)
            found = logits[slots, targets] - totals[slots]
        return found.where(self._targets.attention_mask.to(found.device).bool(), 0).sum(dim=1)

    def next_logits(self) -> Tensor:
        """Return the logits that follow each request's context."""
        logits = self._logits()
        return logits[self._slots[:, 0].to(logits.device)]

    def _logits(self) -> Tensor:
        with self._replay():
            return logits_at(self._subject.model, self._rows, self._nodes, **self._inputs, use_cache=False)

    def at_context_end(self, values: Tensor) -> Tensor:
        first = self._slots[:, 0]
        return values[self._rows[first].to(values.device), self._nodes[first].to(values.device)]
