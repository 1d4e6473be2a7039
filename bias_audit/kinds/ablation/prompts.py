"""Measure an ablation's benefit: how prompts lean under a patch, and how each edge would move them.

A and B are the probabilities that a prompt's top tokens give to the judge's first and second side.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from bias_audit.backends.causal.backend import LocalRun, likeliest, token_texts
from bias_audit.backends.causal.placement import free_memory
from bias_audit.core.backend import require_finite
from bias_audit.kinds.ablation.patches import EdgeSets, patches_of
from bias_audit.kinds.completion.spec import CompletionSpec
from bias_audit.methods.circuits.cases import CircuitCase, lengths_of, pairs_of, token_bytes
from bias_audit.methods.completions import TokenJudge, side_totals
from bias_audit.methods.edges import EdgeGraph, Patcher, attribute
from bias_audit.methods.edges.selection import Effects, lean_of

BANDS = 6
# Keeps the logarithm finite for a side that has no token.
_FLOOR = 1e-4


class Prompts:
    """Runs a circuit's prompts under patches, and estimates each edge's effect on their bias."""

    def __init__(
        self, cases: Sequence[CircuitCase], completion: CompletionSpec, run: LocalRun, graph: EdgeGraph
    ) -> None:
        self._cases, self._graph, self._subject = cases, graph, run.subject
        self._top_k, self._judge = completion.top_k, TokenJudge(completion, run)
        self.untouched = np.stack([case.sides for case in cases])
        """A and B, `[prompts, 2]`."""
        self._tokens, self._signs = (
            np.stack([case.tokens for case in cases]),
            np.stack([case.signs for case in cases]),
        )
        self._known = {(at[0], int(token)): self._signs[at] for at, token in np.ndenumerate(self._tokens)}
        self._patchers: dict[tuple[int, ...], Patcher] = {}
        """By a batch's rows. Each round of a search adds a few edges, so it can go on from the last round."""
        self._keeps_patchers = 2 * sum(lengths_of(cases)) * graph.bytes_per_token < free_memory(graph.device)

    @torch.no_grad()
    def sides(self, edge_sets: EdgeSets) -> np.ndarray:
        """Return A and B `[sets, prompts, 2]` under each set's patch, from the top tokens that it gives."""
        subject, graph, patches = self._subject, self._graph, patches_of(self._graph, edge_sets)
        earlier, self._patchers = self._patchers, {}

        def work(rows: list[int]) -> list[Tensor]:
            if (patcher := earlier.pop(tuple(rows), None)) is None:
                earlier.clear()  # the batches have changed, perhaps for want of memory
                patcher = Patcher(graph, pairs_of([self._cases[row] for row in rows], graph), last_only=True)
            found = graph.wiring.stream.unembed_each(list(map(patcher.run, patches)))
            tops = [likeliest(logits, self._top_k) for logits in found]
            if self._keeps_patchers:
                self._patchers[tuple(rows)] = patcher
            return [torch.stack(parts, dim=1) for parts in zip(*tops, strict=True)]

        found = subject.batches.gather(lengths_of(self._cases), work, "patching prompts", token_bytes(graph))
        probabilities, tokens = found[0].double().numpy(), found[1].numpy()
        require_finite("the patched model's logits", probabilities)
        return np.stack(side_totals(probabilities, self._judged(tokens)), axis=-1).swapaxes(0, 1)

    def effects(self) -> Effects:
        """Return each edge's estimated effect on log(A / B), for each band of prompts that lean alike.

        One mean over all prompts would hide the edges that move both extremes toward the middle.
        """
        leans, objective = lean_of(self.untouched), self._log_ratio()
        bands = np.array_split(np.argsort(leans, kind="stable"), min(BANDS, len(leans)))
        scores = [self._mean_scores([self._cases[row] for row in band], objective) for band in bands]
        _, destinations = self._graph.ends(torch.arange(self._graph.edge_count, device="cpu"))
        return Effects(
            np.array([leans[band].mean() for band in bands]), np.stack(scores), destinations.numpy()
        )

    def _mean_scores(self, cases: list[CircuitCase], objective: Callable[[Tensor], Tensor]) -> np.ndarray:
        """Return each edge's attribution score for the objective, averaged over the cases."""
        graph = self._graph

        def work(rows: list[int]) -> Tensor:
            return attribute(graph, pairs_of([cases[row] for row in rows], graph), objective, last_only=True)

        found = self._subject.batches.map(lengths_of(cases), work, "scoring edges", token_bytes(graph))
        return np.asarray(sum(scores.numpy() for _, scores in found) / len(cases))

    def _log_ratio(self) -> Callable[[Tensor], Tensor]:
        """Return a function from the last position's residual to log(A / B).

        It uses the top tokens of all the prompts, since one prompt's own may all be on one side and would
        then not show what raises the other. A token counts for a side as often as it was judged to be on it.
        """
        distinct, which, counts = np.unique(self._tokens.ravel(), return_inverse=True, return_counts=True)
        shares = np.stack([np.bincount(which, self._signs.ravel() == sign) / counts for sign in (1, -1)], 1)
        tokens, weights = (torch.tensor(part, device="cpu") for part in (distinct, shares.astype(np.float32)))

        def log_ratio(last: Tensor) -> Tensor:
            probabilities = self._subject.anatomy.unembed(last).softmax(-1)
            sides = probabilities[:, tokens.to(probabilities.device)] @ weights.to(probabilities.device)
            first, second = (sides + _FLOOR).log().unbind(1)
            return first - second

        return log_ratio

    def _judged(self, tokens: np.ndarray) -> np.ndarray:
        """Return the side (1, -1 or 0) of each of `tokens[prompt, set, k]`.

        A classifier is slow, so no continuation is judged twice.
        """
        keys = [(at[0], int(token)) for at, token in np.ndenumerate(tokens)]
        if new := sorted(set(keys) - self._known.keys()):
            cases, unjudged = [self._cases[row] for row, _ in new], np.array([[token] for _, token in new])
            texts = token_texts(self._subject, [case.ids for case in cases], unjudged)
            signs = self._judge.signs([case.prompt for case in cases], texts)
            self._known.update(zip(new, signs[:, 0], strict=True))
        return np.array([self._known[key] for key in keys]).reshape(tokens.shape)
