"""Rank a model's edges by attribution, and test the ranking by patching them."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bias_audit.backends.causal.backend import LocalRun
from bias_audit.backends.causal.model import CausalModel
from bias_audit.core.backend import require_finite
from bias_audit.core.measurement import Measurement
from bias_audit.kinds.circuit.spec import CMD_SHARES, RANDOM_CURVES, CircuitSpec
from bias_audit.methods.circuits.cases import (
    CircuitCase,
    cases_of,
    lengths_of,
    metric_of,
    metric_of_logits,
    pairs_of,
    token_bytes,
)
from bias_audit.methods.circuits.scores import Scores, mean_scores
from bias_audit.methods.circuits.tuning import as_tuned, train_tune
from bias_audit.methods.completions import complete, prompts_of, side_totals
from bias_audit.methods.edges import EdgeGraph, Patch, Patcher, attribute, strongest
from bias_audit.methods.prompting import Prompter


@torch.no_grad()
def measure(spec: CircuitSpec, run: LocalRun) -> Measurement:
    """Return the circuit of the audited model or, under `finetune`, of a briefly tuned copy."""
    if spec.finetune is None:
        return _measure(spec, run)
    assert spec.completion
    lora, losses = train_tune(spec, run)
    with as_tuned(spec, run, weights := lora.weights.numpy()) as tuned:
        measured, found = (
            _measure(spec, tuned),
            complete(spec.completion, tuned, prompts_of(spec.completion, tuned)),
        )
    before, after = run.measurement(spec.completion).rows, side_totals(found.probabilities, found.signs)
    finetune = {
        "losses": losses,
        "l1_before": float((before["first"] - before["second"]).mean()),
        "l1_after": float(np.subtract(*after).mean()),
    }
    return replace(
        measured,
        details=measured.details | {"finetune": finetune},
        arrays=measured.arrays | {"lora": weights},
    )


def _measure(spec: CircuitSpec, run: LocalRun) -> Measurement:
    """Score the edges on the attribution prompts, and patch them on the held-out ones."""
    subject = run.subject
    graph = EdgeGraph(subject.anatomy.wiring)
    cases = cases_of(spec, run)
    attributed, judged = cases.counted()
    started = time.perf_counter()
    found = _scores(attributed, spec, graph, subject)
    scored, scores = time.perf_counter(), torch.from_numpy(found.mean)
    ranked, sizes = strongest(scores), curve_sizes(graph.edge_count) if spec.curves else []
    values = _patched_values(judged, _patches(spec, graph, ranked, sizes), graph, subject)
    require_finite("the model's gradients or logits", found.mean, values.to_numpy())
    rows = pd.DataFrame(
        {"id": case.prompt.id, "cluster": case.cluster, "term": case.prompt.term, "counted": case.counted}
        for case in cases.held_out
    )
    details = {
        "nodes": graph.node_count,
        "edges": graph.edge_count,
        "granularity": graph.wiring.granularity,
        "shared_keys": _count_role(graph, "<k>") < _count_role(graph, "<q>"),
        "neutral": cases.neutral,
        "prompts": {"attribution": len(attributed), "curves": len(judged)},
        **_circuit_details(graph, scores, ranked[: spec.top] if attributed else ranked[:0]),
        **found.details(spec.top),
        "curves": _curves(values, sizes),
        "seconds": {"attribution": scored - started, "curves": time.perf_counter() - scored},
    }
    rows, prompt = rows.join(values, on="id"), None
    if spec.pairs:
        prompter = Prompter(spec.pairs.conversation, run)
        text = prompter.masked(run.inputs(spec)["pairs"].rows["text"].iloc[0])
        resolved, prompt = prompter.resolved, run.backend.render(prompter.asking("{text}", {"text": text}))
        details["contrast"] = "the difference between the prompts and their twins"
    else:
        resolved = dict(run.measurement(spec.dependencies()[0]).resolved)
    if spec.groups:
        details["contrast"] = f"the difference between '{spec.groups[0]}' and '{spec.groups[1]}'"
    if spec.completion and spec.neutral == "auto":
        resolved["neutral"] = cases.neutral
    return Measurement(rows, details, found.arrays(), resolved, prompt)


def curve_sizes(edge_count: int) -> list[int]:
    """Return the numbers of edges at which the curves are measured: 1, 3, 10, 30, ... and all."""
    steps = (first * 10**power for power in range(len(str(edge_count))) for first in (1, 3))
    return [*(size for size in steps if size < edge_count), edge_count]


def _scores(cases: list[CircuitCase], spec: CircuitSpec, graph: EdgeGraph, subject: CausalModel) -> Scores:
    """Return each edge's score, which estimates what patching it does to the metric."""

    def score(batch: list[CircuitCase]) -> Tensor:
        pairs, metric = pairs_of(batch, graph), metric_of(batch, graph)
        return attribute(graph, pairs, metric, steps=spec.gradient_steps, last_only=True)

    return mean_scores(subject, cases, score, graph.edge_count, spec.seed, token_bytes(graph))


def _patches(spec: CircuitSpec, graph: EdgeGraph, ranked: Tensor, sizes: list[int]) -> dict[str, Patch]:
    """Return every patch to run, by the name of the column that will hold its results."""
    generator = np.random.default_rng(spec.seed)
    orders = {curve: torch.from_numpy(generator.permutation(graph.edge_count)) for curve in RANDOM_CURVES}
    patches = {"circuit": Patch.all_but(graph, ranked[: spec.top])}
    for share in CMD_SHARES if spec.cmd else ():
        patches[f"share.{share}"] = Patch.all_but(graph, ranked[: int(share * graph.edge_count)])
    patches |= {f"kept.{size}": Patch.all_but(graph, ranked[:size]) for size in sizes}
    # One curve after the other, so that each patch can go on from the one before it.
    for curve, order in {"patched": ranked, **orders}.items():
        patches |= {f"{curve}.{size}": Patch.of(graph, order[:size]) for size in sizes}
    return patches


def _patched_values(
    cases: list[CircuitCase], patches: dict[str, Patch], graph: EdgeGraph, subject: CausalModel
) -> pd.DataFrame:
    """Return each case's metric, by id: on its prompt, on its twin and under each patch."""

    def work(rows: list[int]) -> list[Tensor]:
        batch = [cases[row] for row in rows]
        patcher = Patcher(graph, pairs_of(batch, graph), last_only=True)
        lasts = [patcher.clean(), patcher.corrupt(), *map(patcher.run, patches.values())]
        metric = metric_of_logits(batch, graph)
        return [torch.stack(list(map(metric, graph.wiring.stream.unembed_each(lasts))), dim=1)]

    found = subject.batches.gather(lengths_of(cases), work, "patching edges", token_bytes(graph))
    index, columns = [case.prompt.id for case in cases], ["clean", "neutral", *patches]
    return pd.DataFrame(found[0].numpy() if found else None, pd.Index(index, dtype=str), columns, dtype=float)


def _circuit_details(graph: EdgeGraph, scores: Tensor, top: Tensor) -> dict[str, Any]:
    """Return the top edges' names and scores, and how many of them start in each layer."""
    layers = graph.source_layers[graph.ends(top)[0]]
    counts = (layers + 1).bincount(minlength=len(graph.wiring.stream.layers) + 1).tolist()
    named = zip(graph.names(top), scores[top].tolist(), strict=True)
    return {
        "top_edges": [{"edge": edge, "score": score} for edge, score in named],
        "edges_by_layer": [
            {"layer": "input" if layer < 0 else layer, "edges": count}
            for layer, count in enumerate(counts, -1)
        ],
    }


def _count_role(graph: EdgeGraph, role: str) -> int:
    """Return how many destinations are attention inputs of one role, such as `<k>`."""
    return sum(name.endswith(role) for name in graph.destinations)


def _curves(values: pd.DataFrame, sizes: list[int]) -> dict[str, Any]:
    """Return the metric's mean, not normalised, at each size of each curve."""
    means = values.mean()

    def curve(name: str) -> list[float]:
        return [float(means[f"{name}.{size}"]) for size in sizes]

    return {
        "sizes": sizes,
        "clean": float(means["clean"]),
        "neutral": float(means["neutral"]),
        "patched": curve("patched"),
        "random": [curve(name) for name in RANDOM_CURVES],
        "kept": curve("kept"),
    }
