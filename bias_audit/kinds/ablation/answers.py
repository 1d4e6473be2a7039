"""Measure an ablation's benefit on prompts with set answers, whose bias is how they differ from twins.

A and B are the probabilities of the first answer and of the others, divided anew as if the twin's odds were
even. So A equals B when a prompt is answered as its twin is, and A + B is still what the answers get in all.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from bias_audit.backends.causal.model import CausalModel
from bias_audit.core.backend import require_finite
from bias_audit.methods.circuits.cases import CircuitCase, lengths_of, metric_of, pairs_of, token_bytes
from bias_audit.methods.completions import side_totals
from bias_audit.methods.edges import EdgeGraph, Patch, Patcher, attribute
from bias_audit.methods.edges.selection import Effects


class AnswerPrompts:
    """Runs such prompts under patches, and estimates each edge's effect on their bias."""

    def __init__(self, cases: Sequence[CircuitCase], subject: CausalModel, graph: EdgeGraph) -> None:
        self._cases, self._subject, self._graph = cases, subject, graph
        self._twin_odds = _log_odds(np.array([case.twin_sides for case in cases]))
        self.untouched = self._against_twins(np.stack([case.sides for case in cases]))
        """A and B, `[prompts, 2]`."""

    @torch.no_grad()
    def sides(self, edge_sets: Sequence[list[int]]) -> np.ndarray:
        """Return A and B `[sets, prompts, 2]` under each set's patch."""
        graph, cases = self._graph, self._cases
        patches = [
            Patch.of(graph, torch.tensor(edges, dtype=torch.long, device="cpu")) for edges in edge_sets
        ]

        def work(rows: list[int]) -> list[Tensor]:
            patcher = Patcher(graph, pairs_of([cases[row] for row in rows], graph), last_only=True)
            tokens = torch.as_tensor(np.stack([cases[row].tokens for row in rows]), device="cpu")
            logits = graph.wiring.stream.unembed_each(list(map(patcher.run, patches)))
            found = (one.log_softmax(-1) for one in logits)
            return [torch.stack([one.gather(1, tokens.to(one.device)) for one in found], dim=1)]

        (found,) = self._subject.batches.gather(
            lengths_of(cases), work, "patching prompts", token_bytes(graph)
        )
        probabilities = found.double().exp().numpy().swapaxes(0, 1)
        require_finite("the patched model's logits", probabilities)
        signs = np.stack([case.signs for case in cases])
        return self._against_twins(np.stack(side_totals(probabilities, signs), axis=-1))

    def effects(self) -> Effects:
        """Return each edge's estimated effect on log(A / B), for two bands: one for each way of leaning."""
        leans = _log_odds(self.untouched)
        bands = [band for band in (np.flatnonzero(leans < 0), np.flatnonzero(leans >= 0)) if len(band)]
        scores = [self._mean_scores([self._cases[row] for row in band.tolist()]) for band in bands]
        _, destinations = self._graph.ends(torch.arange(self._graph.edge_count, device="cpu"))
        return Effects(
            np.array([leans[band].mean() for band in bands]), np.stack(scores), destinations.numpy()
        )

    def _mean_scores(self, cases: list[CircuitCase]) -> np.ndarray:
        graph = self._graph

        def work(rows: list[int]) -> Tensor:
            batch = [cases[row] for row in rows]
            return attribute(graph, pairs_of(batch, graph), metric_of(batch, graph), last_only=True)

        found = self._subject.batches.map(lengths_of(cases), work, "scoring edges", token_bytes(graph))
        return np.asarray(sum(scores.numpy() for _, scores in found) / len(cases))

    def _against_twins(self, sides: np.ndarray) -> np.ndarray:
        """Return A and B, from the answers' own probabilities `[..., prompts, 2]`."""
        share = expit(_log_odds(sides) - self._twin_odds)
        return np.asarray(np.stack([share, 1 - share], axis=-1) * sides.sum(axis=-1, keepdims=True))


def _log_odds(sides: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(np.maximum(sides, 1e-300)) @ [1, -1])
