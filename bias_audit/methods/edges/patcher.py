"""Patch edges exactly: an edge's destination reads its source's corrupt output instead of the current one."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from bias_audit.backends.causal.anatomy.readers import HeadReader, replace_at_tokens
from bias_audit.backends.causal.anatomy.wiring import Stage
from bias_audit.backends.causal.anatomy.writers import Writer, select_tokens
from bias_audit.backends.causal.hooks import editing_input, recording_input
from bias_audit.methods.edges.graph import EdgeGraph
from bias_audit.methods.edges.pairs import Pairs
from bias_audit.methods.edges.patch import Patch, SourceMix
from bias_audit.methods.edges.runs import run_corrupt, skipping_redundant_tokens, take_rows


@dataclass(frozen=True)
class _Run:
    """Holds the sources' outputs and each layer's output from a run in which `edges` were patched."""

    edges: Tensor
    features: dict[Writer, Tensor]
    layer_outputs: list[Tensor]


class Patcher:
    """Runs one batch under any number of patches. The corrupt prompts run once.

    A patch skips the layers below the first edge in which it differs from the latest one, or from the clean
    run. Results are the final residual `[prompts, tokens, width]` or, with `last_only`, each prompt's last
    position `[prompts, width]`.
    """

    def __init__(self, graph: EdgeGraph, pairs: Pairs, *, last_only: bool = False) -> None:
        self._graph, self._wiring, self._pairs, self._last_only = graph, graph.wiring, pairs, last_only
        self._corrupt = run_corrupt(self._wiring, pairs)
        self._patchable_twins = pairs.twins[pairs.patchable]
        self._kept: dict[str, _Run] = {}
        self._changes: Tensor | None = None

    def clean(self) -> Tensor:
        """Return the result with no edge patched."""
        return self.run(Patch.of(self._graph, torch.empty(0, dtype=torch.long, device="cpu")))

    def corrupt(self) -> Tensor:
        """Return the result with every edge patched: the corrupt run, at the clean prompts' positions."""
        return self._select_positions(self._aligned(self._corrupt.final))

    @torch.no_grad()
    def run(self, patch: Patch) -> Tensor:
        """Run the clean prompts with the patch's edges patched, and return the final residual."""
        wiring, pairs = self._wiring, self._pairs
        stream = wiring.stream
        changes = self._buffer(patch.slot_count)
        skipped, known = self._skippable_layers(patch)
        features: dict[Writer, Tensor] = {}

        def keep(writer: Writer, current: Tensor) -> None:
            features[writer] = current
            if writer in patch.writes:
                self._store_change(patch, writer, changes, current)

        with ExitStack() as hooks:
            hooks.enter_context(
                skipping_redundant_tokens(wiring, pairs, self._last_only, self._unread(patch))
            )
            for layer, output in skipped.items():
                hooks.enter_context(stream.skipping(layer, output.clone))
            hooks.enter_context(wiring.input.recording(pairs.patchable, partial(keep, wiring.input)))
            for stage in wiring.stages:
                if stage.layer not in skipped:
                    self._patch_inputs(hooks, patch, stage, changes)
                    hooks.enter_context(stage.writer.recording(pairs.patchable, partial(keep, stage.writer)))
                elif stage.writer in known:
                    keep(stage.writer, known[stage.writer])
            wanted = [-1] if patch.stores_unpatched else range(len(stream.layers))
            outputs = stream.residuals(pairs.input_ids, pairs.attention_mask, wanted)
        if patch.stores_unpatched:
            final = self._aligned(self._corrupt.final)
        else:
            final = outputs[-1]
            self._kept["latest" if len(patch.edges) else "clean"] = _Run(patch.edges, features, outputs)
        if patch.logits:
            final = replace_at_tokens(
                final,
                pairs.patchable,
                patch.logits.added_to(select_tokens(final, pairs.patchable), changes)[0],
            )
        return self._select_positions(final)

    def _buffer(self, slots: int) -> Tensor:
        """Return room for so many sources' changes. It is reused, since fresh memory is slow on a CPU."""
        if self._changes is None or len(self._changes) < slots:
            stream, tokens = self._wiring.stream, self._pairs.patchable
            # Changes are measured as if the stream were never scaled, for which float16 lacks the range.
            dtype = torch.float32 if stream.dtype == torch.float16 else stream.dtype
            self._changes = None  # so that the old buffer and the new are never held together
            self._changes = torch.empty(slots, len(tokens), stream.width, dtype=dtype, device=tokens.device)
        return self._changes[:slots]

    def _skippable_layers(self, patch: Patch) -> tuple[dict[int, Tensor], dict[Writer, Tensor]]:
        """Return the layers that need not run, each with its output, and their sources' features."""
        stages, layers = self._wiring.stages, range(len(self._wiring.stream.layers))
        if not self._wiring.layers_skippable:
            return {}, {}
        if patch.stores_unpatched:
            # Nothing reads the current stream, so a layer matters only as the source of an unpatched edge.
            needed = {stage.layer for stage in stages if stage.writer in patch.writes}
            return dict.fromkeys(set(layers) - needed, self._aligned(self._corrupt.final)), {}
        alike = {self._graph.first_layer_apart(run.edges, patch.edges): run for run in self._kept.values()}
        if not alike:
            return {}, {}
        nearest = alike[max(alike)]
        return dict(enumerate(nearest.layer_outputs[: max(alike)])), nearest.features

    def _unread(self, patch: Patch) -> Iterator[nn.Module]:
        """Yield the modules whose outputs at the patchable tokens have no effect under this patch."""
        for reader, mix in patch.reads.items():
            if isinstance(reader, HeadReader) and len(mix.chosen) == len(reader.names):
                yield reader.projection
        if patch.stores_unpatched and self._wiring.layers_skippable:
            for stage in self._wiring.stages:
                yield from () if stage.writer in patch.writes else stage.tokenwise

    def _store_change(self, patch: Patch, writer: Writer, changes: Tensor, current: Tensor) -> None:
        """Store the writer's corrupt output minus its current output in its slots of `changes`."""
        sources, slots = patch.writes[writer]
        writer.write_outputs(
            take_rows(self._corrupt.features[writer], self._patchable_twins).sub_(current),
            changes[slots],
            sources,
        )

    def _patch_inputs(self, hooks: ExitStack, patch: Patch, stage: Stage, changes: Tensor) -> None:
        """Hook the stage so that each of its destinations reads what the patch says."""
        patchable = self._pairs.patchable
        if stage in patch.token_inputs:
            corrupt = self._corrupt.token_inputs[stage]
            hooks.enter_context(self._wiring.editing_token_input(stage, partial(self._swap, corrupt)))
        for entry in stage.entries if patch.stores_unpatched else ():
            hooks.enter_context(editing_input(entry, partial(self._swap, self._corrupt.streams[stage])))
        mixes = {reader: patch.reads[reader] for reader in stage.readers if reader in patch.reads}
        if not mixes:
            return
        seen: list[Tensor] = []

        def inputs(mix: SourceMix) -> Tensor:
            return mix.added_to(seen[0], changes)

        hooks.enter_context(
            recording_input(stage.entries[0], lambda hidden: seen.append(select_tokens(hidden, patchable)))
        )
        for reader, mix in mixes.items():
            hooks.enter_context(reader.replacing_inputs(mix.chosen, patchable, partial(inputs, mix)))

    def _swap(self, corrupt: Tensor, current: Tensor) -> Tensor:
        """Return the aligned corrupt activations in the shape of `current`, to replace it."""
        return take_rows(corrupt, self._pairs.twins).view(current.shape)

    def _aligned(self, corrupt: Tensor) -> Tensor:
        """Return corrupt activations at the clean prompts' positions, `[prompts, tokens, width]`."""
        return take_rows(corrupt, self._pairs.twins).view(*self._pairs.input_ids.shape, -1)

    def _select_positions(self, final: Tensor) -> Tensor:
        """Return the final residual whole or, with `last_only`, at each prompt's last position."""
        return take_rows(final.flatten(0, 1), self._pairs.last) if self._last_only else final
