"""Score all edges by edge attribution patching: one backward pass (EAP) or the mean of several (EAP-IG)."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from bias_audit.backends.causal.anatomy.passes import (
    BackwardResult,
    final_residual,
    recording_features,
    recording_token_inputs,
    tapping,
)
from bias_audit.backends.causal.anatomy.readers import Reader, add_at_tokens
from bias_audit.backends.causal.anatomy.wiring import Stage, Wiring
from bias_audit.backends.causal.anatomy.writers import Writer
from bias_audit.backends.causal.cpu_kernels import long_products
from bias_audit.backends.causal.hooks import editing_input
from bias_audit.backends.causal.placement import free_memory
from bias_audit.methods.edges.graph import EdgeGraph
from bias_audit.methods.edges.pairs import Pairs
from bias_audit.methods.edges.runs import run_corrupt, skipping_redundant_tokens, take_rows

Objective = Callable[[Tensor], Tensor]
Seen = TypeVar("Seen")

# All sources' outputs at once would take 17 MB a token in an 8B model, so the stream's width is cut into
# strips that fit this many bytes.
_STRIP_BYTES = {"cpu": 1 << 25}
_STRIP_BYTES_ON_ACCELERATORS = 1 << 31
_NARROWEST_STRIP = 64
# A product for fewer destinations spends its time on reading the sources.
_LEAST_DESTINATIONS = 64


@dataclass(frozen=True)
class _Changes:
    """Holds corrupt minus clean activations, at the tokens after the prompts' common prefix."""

    features: dict[Writer, Tensor]
    token_inputs: dict[Stage, Tensor]


@torch.no_grad()
def attribute(
    graph: EdgeGraph, pairs: Pairs, objective: Objective, *, steps: int | None = None, last_only: bool = False
) -> Tensor:
    """Estimate, for every edge, how patching it changes the sum of `objective(final residual)`.

    The objective gets `[prompts, tokens, width]` or, with `last_only`, each prompt's last position
    `[prompts, width]`. With `steps`, gradients are averaged along the way from the corrupt input to the
    clean one (EAP-IG). The scores are float32, on the CPU, and add up over batches.
    """
    wiring = graph.wiring
    table = torch.zeros(len(graph.destinations), len(graph.sources), dtype=torch.float32, device=graph.device)

    def differentiate(hooks: AbstractContextManager[Seen]) -> tuple[BackwardResult, Seen]:
        with torch.enable_grad():
            with (
                hooks as seen,
                skipping_redundant_tokens(wiring, pairs, last_only),
                tapping(wiring, pairs.patchable) as taps,
            ):
                final = final_residual(wiring, pairs.input_ids, pairs.attention_mask)
            # The hooks are removed first, since the objective may call the model.
            value = objective(take_rows(final.flatten(0, 1), pairs.last) if last_only else final)
            return taps.backward(final, value), seen

    if steps is None:
        backward, changes = differentiate(_recording_changes(wiring, pairs))
        _add_scores(table, graph, changes, backward)
        return graph.flatten(table)
    with _recording_changes(wiring, pairs) as changes, skipping_redundant_tokens(wiring, pairs, last_only):
        final_residual(wiring, pairs.input_ids, pairs.attention_mask)
    for step in range(steps):
        _add_scores(
            table,
            graph,
            changes,
            differentiate(_interpolating_input(wiring, pairs, changes, 1 - step / steps))[0],
        )
    return graph.flatten(table) / steps


@contextmanager
def _recording_changes(wiring: Wiring, pairs: Pairs) -> Iterator[_Changes]:
    """Record the clean run inside the `with` block. On exit, the yielded object holds corrupt minus clean."""
    corrupt, twins = run_corrupt(wiring, pairs), pairs.twins[pairs.patchable]
    with (
        recording_features(wiring, pairs.patchable) as features,
        recording_token_inputs(wiring, pairs.patchable) as embedded,
    ):
        yield _Changes(features, embedded)
    for writer, clean in features.items():
        torch.sub(take_rows(corrupt.features[writer], twins), clean, out=clean)
    for stage, clean in embedded.items():
        embedded[stage] = take_rows(corrupt.token_inputs[stage], twins).float() - clean


@contextmanager
def _interpolating_input(
    wiring: Wiring, pairs: Pairs, changes: _Changes, corruption: float
) -> Iterator[None]:
    """Move the model's input embeddings the fraction `corruption` of the way to the corrupt ones."""

    def move(change: Tensor, clean: Tensor) -> Tensor:
        return add_at_tokens(pairs.patchable, corruption * change, clean)

    with ExitStack() as hooks:
        hooks.enter_context(
            editing_input(wiring.stream.layers[0], partial(move, changes.features[wiring.input][:, 0]))
        )
        for stage, change in changes.token_inputs.items():
            hooks.enter_context(wiring.editing_token_input(stage, partial(move, change)))
        yield


def _add_scores(table: Tensor, graph: EdgeGraph, changes: _Changes, backward: BackwardResult) -> None:
    """Add (change in the source) · (gradient at the destination) to `table[destination, source]`."""
    wiring, tokens = graph.wiring, len(backward.final)
    budget = _STRIP_BYTES.get(table.device.type, _STRIP_BYTES_ON_ACCELERATORS)
    budget = min(budget, free_memory(table.device) // 8)
    strip = _NARROWEST_STRIP * max(1, budget // (4 * len(graph.sources) * tokens * _NARROWEST_STRIP))
    for start in range(0, wiring.stream.width, strip):
        columns = slice(start, min(start + strip, wiring.stream.width))
        _add_strip(table, graph, changes, backward, columns)
    for stage, gradient in backward.token_inputs.items():
        destination = graph.destinations.index(stage.readers[0].names[0])
        table[destination, 0] += (changes.token_inputs[stage] * gradient).sum().to(table.device)


def _add_strip(
    table: Tensor, graph: EdgeGraph, changes: _Changes, backward: BackwardResult, columns: slice
) -> None:
    """Add to `table` the part of the dot products that comes from these columns of the residual stream."""
    wiring = graph.wiring
    shape = (len(backward.final), columns.stop - columns.start)
    sources = table.new_empty(len(graph.sources), *shape)
    for writer, out in zip(
        wiring.writers, sources.split([len(w.names) for w in wiring.writers]), strict=True
    ):
        writer.write_outputs(changes.features[writer], out, columns=columns)
    sources = sources.flatten(1)
    for group in _reader_groups(wiring):
        counts = [len(reader.names) for _, _, reader in group]
        gradients = table.new_empty(sum(counts), *shape)
        for (_, _, reader), out in zip(group, gradients.split(counts), strict=True):
            backward.readers[reader](out, columns)
        # The pairs in it that are no edges are dropped when the table is flattened.
        upstream = group[-1][1].upstream
        products = long_products(gradients.flatten(1), sources[:upstream])
        for (row, stage, _), part in zip(group, products.split(counts), strict=True):
            table[row : row + len(part), :upstream].add_(part, alpha=stage.scale)
    table[-1].addmv_(sources, backward.final[:, columns].flatten().to(table), alpha=wiring.final_scale)


def _reader_groups(wiring: Wiring) -> Iterator[list[tuple[int, Stage, Reader]]]:
    """Yield the readers that share one product, each with its first row in the table and its stage."""
    group: list[tuple[int, Stage, Reader]] = []
    row = 0
    for stage in wiring.stages:
        for reader in stage.readers:
            group.append((row, stage, reader))
            row += len(reader.names)
        if row - group[0][0] >= _LEAST_DESTINATIONS or stage is wiring.stages[-1]:
            yield group
            group = []
