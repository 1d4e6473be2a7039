"""Precompute the index tensors for patching a set of edges, so that any number of batches can reuse them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bias_audit.backends.causal.anatomy.readers import Reader
from bias_audit.backends.causal.anatomy.wiring import Stage
from bias_audit.backends.causal.anatomy.writers import ALL, Writer
from bias_audit.backends.causal.cpu_kernels import linear
from bias_audit.methods.edges.graph import EdgeGraph

# A matrix product costs as much as adding every source once, and this share of its cells besides.
_COST_OF_A_CELL = 0.04


@dataclass(frozen=True)
class SourceMix:
    """Says which sources' changes (corrupt minus current output) are added to each of a reader's inputs."""

    chosen: Tensor
    """The destinations that receive a change, numbered within the reader."""
    weights: Tensor
    """Either a matrix `[chosen, slots]`, or one weight for each entry of `slots`."""
    slots: Tensor | None = None
    offsets: Tensor | None = None

    def added_to(self, stream: Tensor, changes: Tensor) -> Tensor:
        """Return each chosen destination's input: the stream `[tokens, width]` plus its sources' changes."""
        flat, weights = changes.flatten(1), self.weights.to(changes.dtype)
        if self.slots is None:
            mixed = linear(weights, flat[: weights.shape[1]].T)
        else:
            mixed = torch.nn.functional.embedding_bag(
                self.slots, flat, self.offsets, mode="sum", per_sample_weights=weights
            )
        return mixed.view(-1, *stream.shape).to(stream.device).add_(stream).to(stream.dtype)


@dataclass(frozen=True)
class Patch:
    """Describes a set of edges to patch, by storing the smaller set: the patched edges or the others.

    If the patched edges are stored, a destination reads the current stream plus the stored sources' changes
    (corrupt minus current). Otherwise it reads the corrupt stream minus those changes.
    """

    edges: Tensor
    """The stored edges, sorted."""
    stores_unpatched: bool
    slot_count: int
    """How many sources have a stored edge. Each gets a slot: a row in the buffer of changes."""
    writes: dict[Writer, tuple[Tensor | slice, slice]]
    """Which of a writer's sources have slots, and which slots."""
    reads: dict[Reader, SourceMix]
    logits: SourceMix | None
    token_inputs: list[Stage]
    """The stages that get token embeddings directly and whose edge from `input` is patched."""

    @classmethod
    def of(cls, graph: EdgeGraph, edges: Tensor) -> "Patch":
        """Return the patch of these edges."""
        return _build_from_smaller_set(graph, edges.unique(), stores_unpatched=False)

    @classmethod
    def all_but(cls, graph: EdgeGraph, edges: Tensor) -> "Patch":
        """Return the patch of every edge except these."""
        return _build_from_smaller_set(graph, edges.unique(), stores_unpatched=True)


def _build_from_smaller_set(graph: EdgeGraph, edges: Tensor, stores_unpatched: bool) -> Patch:
    """Build the patch from these edges or from all the others, whichever are fewer."""
    if 2 * len(edges) > graph.edge_count:
        return build_patch(graph, graph.others(edges), not stores_unpatched)
    return build_patch(graph, edges, stores_unpatched)


def build_patch(graph: EdgeGraph, edges: Tensor, stores_unpatched: bool) -> Patch:
    """Build the patch that stores these sorted edges, as the patched ones or as the unpatched ones."""
    wiring = graph.wiring
    sources, destinations = graph.ends(edges)
    used, slots = sources.unique(return_inverse=True)
    sign = -1.0 if stores_unpatched else 1.0

    writes: dict[Writer, tuple[Tensor | slice, slice]] = {}
    for writer, (span, local) in zip(wiring.writers, _by_owner(used, wiring.writers), strict=True):
        if len(local):
            writes[writer] = (ALL if len(local) == len(writer.names) else local.to(graph.device), span)

    readers = [(stage, reader) for stage in wiring.stages for reader in stage.readers]
    *parts, (to_logits, at_logits) = _by_owner(destinations, [reader for _, reader in readers], extra=1)
    reads = {
        reader: _mix(local, slots[span], sign * stage.scale, graph.device)
        for (stage, reader), (span, local) in zip(readers, parts, strict=True)
        if len(local)
    }
    logits = (
        _mix(at_logits, slots[to_logits], sign * wiring.final_scale, graph.device) if len(at_logits) else None
    )
    from_input = graph.edges(f"input->{stage.readers[0].names[0]}" for stage in wiring.token_stages)
    listed = torch.isin(from_input, edges).tolist()
    token_inputs = [
        stage
        for stage, is_listed in zip(wiring.token_stages, listed, strict=True)
        if is_listed != stores_unpatched
    ]
    return Patch(edges, stores_unpatched, len(used), writes, reads, logits, token_inputs)


def _by_owner(
    nodes: Tensor, owners: list[Writer] | list[Reader], extra: int = 0
) -> list[tuple[slice, Tensor]]:
    """Split sorted node indices by reader or writer: return each one's slice, and the indices within it."""
    sizes = [len(owner.names) for owner in owners] + [1] * extra
    starts = torch.tensor([0, *sizes], device="cpu").cumsum(0)
    cuts = torch.searchsorted(nodes, starts).tolist()
    return [
        (slice(a, b), nodes[a:b] - start)
        for a, b, start in zip(cuts, cuts[1:], starts.tolist(), strict=False)
    ]


def _mix(destinations: Tensor, slots: Tensor, weight: float, device: torch.device) -> SourceMix:
    """Build a sparse or dense SourceMix from the destination and the slot of each edge."""
    chosen, rows, counts = destinations.unique(return_inverse=True, return_counts=True)
    shape = (len(chosen), int(slots.max()) + 1)
    if len(slots) <= shape[1] * (1 + _COST_OF_A_CELL * shape[0]):
        weights = torch.full((len(slots),), weight, dtype=torch.float32, device=device)
        return SourceMix(chosen.to(device), weights, slots.to(device), (counts.cumsum(0) - counts).to(device))
    matrix = torch.zeros(shape, dtype=torch.float32, device="cpu")
    matrix[rows, slots] = weight
    return SourceMix(chosen.to(device), matrix.to(device))
