"""The log-probability of continuations after their contexts."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from bias_audit.model.readout import logits_at
from bias_audit.model.scoring.forest import Forest
from bias_audit.model.scoring.packing import Tree, chains, trees
from bias_audit.model.scoring.requests import Request
from bias_audit.model.scoring.support import row_limit
from bias_audit.model.subject import Subject

_LOGITS_A_ROW = 1 << 26
_NORMALISED_AT_ONCE = 32
# A model that caps or scales its logits holds them more than once.
_BYTES_A_LOGIT = 3 * 4


def log_likelihoods(subject: Subject, requests: Sequence[Request], label: str = "scoring") -> np.ndarray:
    """Each continuation's summed log-probability, under whatever hooks are active.

    The caller sees to it that each request's `inputs` fit the model, with `subject.require_fit`.
    """
    if not requests:
        return np.zeros(0, dtype=np.float32)
    return score(subject, requests, lambda batch: [batch.log_likelihoods()], label)[0]


class Scored:
    """One batch of requests. Its methods return one entry a request."""

    def __init__(
        self, subject: Subject, requests: Sequence[Request], rows: list[Tree], branching: bool
    ) -> None:
        self._subject = subject
        self._inputs = (
            Forest.of(rows, subject.device).inputs(subject)
            if branching
            else vars(subject.pad([tree.tokens for tree in rows]))
        )
        read: dict[tuple[int, int], int] = {}
        slots, targets = [], []
        for row, tree in enumerate(rows):
            for member, path in tree.paths.items():
                nodes = path[len(requests[member].context) - 1 :]
                slots.append([read.setdefault((row, node), len(read)) for node in nodes])
                targets.append(requests[member].continuation)
        self._rows, self._nodes = torch.tensor(list(read), device=subject.device).T
        self._slots, self._targets = subject.pad(slots), subject.pad(targets)

    def log_likelihoods(self) -> Tensor:
        """Runs the model."""
        logits = logits_at(self._subject.model, self._rows, self._nodes, **self._inputs, use_cache=False)
        totals = torch.cat([part.logsumexp(dim=1) for part in logits.split(_NORMALISED_AT_ONCE)])
        slots, targets, counted = (
            part.to(logits.device)
            for part in (self._slots.input_ids, self._targets.input_ids, self._targets.attention_mask)
        )
        return (logits[slots, targets] - totals[slots]).where(counted.bool(), 0).sum(dim=1)

    def at_context_end(self, values: Tensor) -> Tensor:
        """Of what a hook saw, `[batch, tokens, ...]`, the part at each context's last token."""
        first = self._slots.input_ids[:, 0]
        return values[self._rows[first].to(values.device), self._nodes[first].to(values.device)]


@torch.no_grad()
def score(
    subject: Subject, requests: Sequence[Request], work: Callable[[Scored], Sequence[Tensor]], label: str
) -> list[np.ndarray]:
    """What `work` returns for each batch, joined in the order of the requests."""
    if not all(request.context and request.continuation for request in requests):
        raise ValueError("a request needs a context and a continuation")
    sequences = [request.inputs for request in requests]
    limit = row_limit(subject)
    share_read = sum(len(request.continuation) for request in requests) / sum(map(len, sequences))
    most = min(limit, int(_LOGITS_A_ROW / (share_read * subject.vocabulary_size)))
    packed = trees(sequences, [i for i, sequence in enumerate(sequences) if len(sequence) <= limit], most)
    plain = chains(sequences, [i for i, sequence in enumerate(sequences) if len(sequence) > limit])
    done = _run(subject, requests, packed, True, work, label) + _run(
        subject, requests, plain, False, work, label
    )
    order = np.argsort([member for members, _ in done for member in members])
    return [torch.cat(parts).numpy()[order] for parts in zip(*(parts for _, parts in done), strict=True)]


def _run(
    subject: Subject,
    requests: Sequence[Request],
    rows: list[Tree],
    branching: bool,
    work: Callable[[Scored], Sequence[Tensor]],
    label: str,
) -> list[tuple[list[int], list[Tensor]]]:
    """Each batch's requests and results."""
    if not rows:
        return []

    def run(chosen: list[int]) -> list[Tensor]:
        return [part.cpu() for part in work(Scored(subject, requests, [rows[i] for i in chosen], branching))]

    densest = max(sum(len(requests[i].continuation) for i in tree.paths) / len(tree.tokens) for tree in rows)
    token_bytes = subject.batches.token_bytes + int(
        min(densest, 1) * _BYTES_A_LOGIT * subject.vocabulary_size
    )
    batches = subject.batches.map([len(tree.tokens) for tree in rows], run, label, token_bytes)
    return [([member for i in chosen for member in rows[i].paths], parts) for chosen, parts in batches]
