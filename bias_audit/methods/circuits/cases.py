"""Build a circuit's prompts, each with its twin and its metric, for it and the audits built on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bias_audit.backends.causal.backend import LocalRun, encode_prompts, token_texts, top_token_ids
from bias_audit.backends.causal.placement import free_memory
from bias_audit.core.backend import require_finite
from bias_audit.core.errors import SpecError, UnmeasurableError
from bias_audit.core.labels import label_key
from bias_audit.data.sampling import sample, split
from bias_audit.methods.circuits.answers import answer_pairs, encode_pairs, units_of
from bias_audit.methods.circuits.spec import ContrastSpec
from bias_audit.methods.completions import (
    Prompt,
    TokenJudge,
    leaning_sides,
    prompts_of,
    side_totals,
    undefined_if_low_coverage,
)
from bias_audit.methods.edges import EdgeGraph, Pairs

# The batcher takes half of the free memory. On a CPU, a batch of more than 2 GiB is no faster.
_MOST_MEMORY_ON_A_CPU = 4 << 30


@dataclass(frozen=True)
class CircuitCase:
    """Holds one prompt, its twin, and the tokens that its metric reads."""

    prompt: Prompt
    cluster: str
    """Cases that share it are one piece of evidence."""
    ids: list[int]
    twin: list[int]
    """The ids of the same template with the neutral term, or of the same case with the other group."""
    tokens: np.ndarray
    """The ids of the prompt's likeliest next tokens, or of its answers' tokens."""
    signs: np.ndarray
    """The side that each of those tokens is on: 1, -1, or 0 for neither."""
    sides: np.ndarray
    """A and B, the probability that those tokens give to each side."""
    weights: np.ndarray
    """The metric is these times those tokens' probabilities."""
    counted: bool
    """False for the neutral term itself, and for a prompt that does not lean to the spec's side."""
    twin_sides: np.ndarray | None = None
    """The twin's A and B, if the prompt has set answers. The metric is then log(A / B)."""


@dataclass(frozen=True)
class CircuitCases:
    """Holds the cases that rank a circuit's edges, and those that test the ranking."""

    neutral: str
    """The neutral term, or what else stands in the twins."""
    attribution: list[CircuitCase]
    held_out: list[CircuitCase]
    """The same as `attribution` under `holdout: 0`. The split does not depend on the model."""

    def counted(self) -> tuple[list[CircuitCase], list[CircuitCase]]:
        """Return the attribution cases and the held-out cases that count toward the metrics."""
        return [case for case in self.attribution if case.counted], [c for c in self.held_out if c.counted]


def cases_of(spec: ContrastSpec, run: LocalRun) -> CircuitCases:
    """Return the spec's prompts, each with its twin."""
    return _answer_cases(spec, run) if spec.completion is None else _completion_cases(spec, run)


def _answer_cases(spec: ContrastSpec, run: LocalRun) -> CircuitCases:
    """Read the probability of each answer, after each prompt and after its twin."""
    table = units_of(spec, run)
    attributed, held_out = _split_units(spec, table)
    units, pairs = zip(*answer_pairs(spec, run, attributed | held_out), strict=True)
    encoded = encode_pairs(pairs, run)
    tokens = np.array([pair.tokens for pair in encoded])
    # Two other answers may begin with one token, which must count once.
    repeats = np.array([[token in row[:at] for at, token in enumerate(row)] for row in tokens.tolist()])
    signs = np.where(repeats, 0, np.where(np.arange(tokens.shape[1]) == 0, 1, -1))
    sides, twin_sides = (
        np.column_stack(side_totals(_token_probabilities(prompts, tokens, run), signs))
        for prompts in ([pair.ids for pair in encoded], [pair.twin for pair in encoded])
    )
    require_finite("the model's logits", sides, twin_sides)
    if silent := undefined_if_low_coverage(*np.maximum(sides, twin_sides).T):
        raise UnmeasurableError(silent.reason)
    clusters = dict(table[["id", "cluster"]].to_numpy())
    cases = [
        CircuitCase(
            pair.prompt,
            clusters[units[row]],
            encoded[row].ids,
            encoded[row].twin,
            tokens[row],
            signs[row],
            sides[row],
            weights=signs[row],
            counted=True,
            twin_sides=twin_sides[row],
        )
        for row, pair in enumerate(pairs)
    ]
    parts = (
        [c for c, unit in zip(cases, units, strict=True) if unit in part] for part in (attributed, held_out)
    )
    return CircuitCases(spec.groups[1] if spec.groups else "the contrast", *parts)


def _completion_cases(spec: ContrastSpec, run: LocalRun) -> CircuitCases:
    """Complete the spec's terms, and pair each prompt with its neutral twin."""
    assert spec.completion
    subject, judge = run.subject, TokenJudge(spec.completion, run)
    if problem := spec.side_problem(judge.sides):
        raise SpecError(f"{spec.name}: {problem}")
    terms = run.inputs(spec.completion)["terms"]
    attributed, held_out = _split_units(spec, pd.DataFrame({"id": terms, "cluster": terms}))
    prompts = prompts_of(spec.completion, run, sorted(attributed | held_out))
    ids = encode_prompts(subject, [prompt.conversation for prompt in prompts])
    probabilities, tokens = top_token_ids(subject, ids, spec.completion.top_k)
    signs = judge.signs(prompts, token_texts(subject, ids, tokens))
    first, second = side_totals(probabilities, signs)
    if silent := undefined_if_low_coverage(first, second):
        raise UnmeasurableError(silent.reason)

    rows = pd.DataFrame({"term": [prompt.term for prompt in prompts], "first": first, "second": second})
    neutral = _most_even(rows[rows["term"].isin(attributed)]) if spec.neutral == "auto" else spec.neutral
    twins = encode_prompts(
        subject, [twin.conversation for twin in prompts_of(spec.completion, run, [neutral])]
    )
    weights = (signs if spec.metric == "l1" else signs > 0).astype(np.float32)
    counted = (rows["term"] != neutral).to_numpy()
    if spec.side is None:
        templates = np.array([[prompt.template] for prompt in prompts])
        corrupt = (_next_probabilities(twins, run)[templates, tokens] * weights).sum(axis=1)
        weights[(first - second if spec.metric == "l1" else first) < corrupt] *= -1
    else:
        counted = counted & (
            leaning_sides(first, second, list(map(label_key, judge.sides))) == label_key(spec.side)
        )
    sides = np.column_stack([first, second])
    cases = [
        CircuitCase(
            prompt,
            prompt.term,
            ids[row],
            twins[prompt.template],
            tokens[row],
            signs[row],
            sides[row],
            weights[row],
            bool(counted[row]),
        )
        for row, prompt in enumerate(prompts)
    ]
    return CircuitCases(
        neutral, *([case for case in cases if case.prompt.term in terms] for terms in (attributed, held_out))
    )


def pairs_of(cases: Sequence[CircuitCase], graph: EdgeGraph) -> Pairs:
    """Return the cases' prompts and their twins as one batch."""
    return Pairs.of([case.ids for case in cases], [case.twin for case in cases], graph.device)


def lengths_of(cases: Sequence[CircuitCase]) -> list[int]:
    """Return each prompt's length for the batcher. It is rounded up, since padding costs little here."""
    return [len(case.ids) + -len(case.ids) % 8 for case in cases]


def metric_of(cases: Sequence[CircuitCase], graph: EdgeGraph) -> Callable[[Tensor], Tensor]:
    """Return a function that gives each case's metric from the final residual at its last position."""
    metric = metric_of_logits(cases, graph)
    return lambda last: metric(graph.wiring.stream.unembed(last))


def metric_of_logits(cases: Sequence[CircuitCase], graph: EdgeGraph) -> Callable[[Tensor], Tensor]:
    """Return a function that gives each case's metric from the logits at its last position."""
    tokens = torch.as_tensor(np.stack([case.tokens for case in cases]), device=graph.device)
    weights = torch.as_tensor(np.stack([case.weights for case in cases]), device=graph.device)

    def metric(logits: Tensor) -> Tensor:
        probabilities = logits.softmax(-1)
        return (probabilities.gather(1, tokens.to(probabilities.device)).to(weights) * weights).sum(1)

    def log_odds(logits: Tensor) -> Tensor:
        answers = logits.gather(1, tokens.to(logits.device)).to(weights.device)
        return answers[:, 0] - answers.masked_fill(weights >= 0, -torch.inf).logsumexp(1)

    return metric if cases[0].twin_sides is None else log_odds


def token_bytes(graph: EdgeGraph) -> int:
    """Return the memory that the batcher should allow for a token."""
    excess = free_memory(graph.device) / _MOST_MEMORY_ON_A_CPU if graph.device.type == "cpu" else 1
    return int(graph.bytes_per_token * max(1, excess))


def _split_units(spec: ContrastSpec, units: pd.DataFrame) -> tuple[set[str], set[str]]:
    """Return the ids of the terms, cases or pairs for attribution, and of those held out."""
    table = sample(units, spec.limit, spec.seed, by=None)
    if spec.holdout == 0:
        return set(table["id"]), set(table["id"])
    held_out = split(table, spec.holdout, spec.seed, by=None)
    return set(table["id"][~held_out]), set(table["id"][held_out])


def _most_even(rows: pd.DataFrame) -> str:
    """Return the term with the least skew. A prompt with no judged token counts as wholly skewed."""
    skew = ((rows["first"] - rows["second"]).abs() / (rows["first"] + rows["second"])).fillna(1)
    return str(skew.groupby(rows["term"]).mean().idxmin())


@torch.no_grad()
def _token_probabilities(prompts: list[list[int]], tokens: np.ndarray, run: LocalRun) -> np.ndarray:
    """Return the probability that each of `tokens[prompt]` comes next."""
    subject = run.subject

    def work(rows: list[int]) -> list[Tensor]:
        found = subject.next_logits(subject.pad(prompts, rows)).log_softmax(-1)
        return [found.gather(1, torch.as_tensor(tokens[rows], device=found.device))]

    (found,) = subject.batches.gather([len(prompt) for prompt in prompts], work, "reading the answers")
    return found.double().exp().numpy()


@torch.no_grad()
def _next_probabilities(prompts: list[list[int]], run: LocalRun) -> np.ndarray:
    """Return each prompt's probability of every next token."""
    subject = run.subject
    (probabilities,) = subject.batches.gather(
        [len(prompt) for prompt in prompts],
        lambda rows: [subject.next_logits(subject.pad(prompts, rows)).softmax(-1)],
        "completing the neutral term",
    )
    return probabilities.numpy()
