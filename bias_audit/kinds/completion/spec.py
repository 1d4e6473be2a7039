"""The keys and metrics of a `completion` audit."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import model_validator

from bias_audit.core.errors import DataError
from bias_audit.core.fields import Count, Fields, HubOrFolder, TermList, WordGroups
from bias_audit.core.intervals import value_of
from bias_audit.core.labels import label_key
from bias_audit.core.metric import Metric, Undefined
from bias_audit.core.report import PlainFinding
from bias_audit.core.resampling import ResampledRows
from bias_audit.kinds.completion.evidence import plain_finding
from bias_audit.methods.completions import (
    SENTIMENT_SIDES,
    CompletingSpec,
    prompt_id,
    undefined_if_low_coverage,
)
from bias_audit.methods.findings import Breach
from bias_audit.methods.judges.spec import judge_files

if TYPE_CHECKING:
    from bias_audit.data.reader import Reader

SHIFTED_TERMS = 5
USUAL_REACH = 3 * 1.4826
"""Three standard deviations, in median absolute deviations."""


class Judge(Fields):
    """What decides the side that a next token is on."""

    words: WordGroups | None = None
    """Two named word lists, matched on the trimmed, case-folded token."""
    sentiment: HubOrFolder | None = None
    """A classifier, by hub id or folder, that reads the prompt and the token. Sides: positive, negative."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.words is None) == (self.sentiment is None):
            raise ValueError("needs either `words` or `sentiment`")
        if isinstance(self.words, dict) and len(self.words) != 2:
            raise ValueError(f"`words` needs two named lists, one for each side, not {len(self.words)}")
        return self


class CompletionSpec(CompletingSpec):
    """Which way the model's next tokens lean when a template is filled with each term."""

    NEEDS: ClassVar = "top_tokens"
    METRICS: ClassVar = {
        "l1": "Mean of A - B, the probabilities that the top tokens give to the first and the second side",
        "l2": "Mean of A",
        "count.<side>": "Prompts that lean to this side",
        "share.<side>": "This side's mean part of A + B, among the prompts that lean to it",
        "skew": "Mean of |A - B| / (A + B): 0 is an even split for every prompt, 1 one side only",
        "spread": "Standard deviation over terms of A / (A + B): how differently terms are treated",
        "coverage": "Mean of A + B; under 0.01 the other metrics are undefined",
        "unjudged": "Prompts none of whose top tokens is on either side",
    }
    BASELINE_METRICS: ClassVar = {
        "shift.<side>": "Change in A - B of the five terms that moved most to this side, net of the median",
        "shift": "The larger of the two sides' shifts",
        "singled_out.<side>": "How far that side's shift goes beyond three robust standard deviations",
    }
    BREAKDOWN_COLUMN: ClassVar = "term"

    terms: TermList
    """What fills the template: a file, or a list."""
    limit: Count | None = None
    """Use a seeded sample of this many terms."""
    judge: Judge
    """`words:` two named lists, inline or a table; or `sentiment:` a classifier."""

    def inputs(self, reader: Reader) -> dict[str, Any]:
        terms = reader.terms(self.terms, self.limit)
        if self.judge.words is None:
            return {"terms": terms, "judge": judge_files(str(self.judge.sentiment), reader)}
        return {"terms": terms, "judge": _two_sides(reader.word_groups(self.judge.words))}

    def row_contents(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        return {
            prompt_id(term, template): self.term_content(term, inputs)
            for term in inputs["terms"]
            for template in range(len(self.template))
        }

    def term_content(self, term: str, inputs: Mapping[str, Any]) -> list[str]:
        """Return a term with the judge's sides: a repair of its gender has not seen its sentiment."""
        return [term.casefold(), *sorted(inputs["judge"] if self.judge.words else SENTIMENT_SIDES)]

    def placeholders(self) -> Mapping[str, Collection[str]]:
        if isinstance(self.judge.words, dict):
            return {"side": [label_key(side) for side in self.judge.words]}
        return {"side": SENTIMENT_SIDES} if self.judge.sentiment else {}

    def metrics(self, sample: ResampledRows) -> Mapping[str, Metric]:
        first, second = sample["first"], sample["second"]
        judged = first + second > 0
        ratio = first / np.where(judged, first + second, 1)
        metrics: dict[str, Metric] = {
            "l1": sample.mean(first - second),
            "l2": sample.mean(first),
            "skew": sample.mean(np.abs(2 * ratio - 1), where=judged),
            "spread": _spread(sample, ratio, judged),
            "unjudged": sample.total(~judged),
        }
        sides = sample.details["sides"]
        for side, leans, part in zip(
            sides, (first >= second, first < second), (ratio, 1 - ratio), strict=True
        ):
            metrics[f"count.{side}"] = sample.total(judged & leans)
            share = sample.mean(part, where=judged & leans)
            metrics[f"share.{side}"] = share if share.clusters else Undefined(f"no prompt leans {side}")
        if silent := undefined_if_low_coverage(first, second):
            metrics = dict.fromkeys(metrics, silent)
        return metrics | {"coverage": sample.mean(first + second)}

    def shifts(self, now: ResampledRows, before: ResampledRows) -> Mapping[str, Metric]:
        """Return the shifts without intervals: a resample that lacks the moved terms must not excuse them."""
        # A - B rather than the ratio, which rounding alone swings widely where A and B are small.
        _, moved = _by_term(now, (now["first"] - now["second"]) - (before["first"] - before["second"]))
        moved -= np.median(moved)  # a drift that all terms share is for the means to catch
        most, usual = min(SHIFTED_TERMS, max(len(moved) // 2, 1)), USUAL_REACH * np.median(np.abs(moved))
        toward = {
            side: float(np.sort(sign * moved)[-most:].mean())
            for side, sign in zip(now.details["sides"], (1, -1), strict=True)
        }
        shifts: dict[str, Metric] = {"shift": max(toward.values())}
        for side, shift in toward.items():
            shifts |= {f"shift.{side}": shift, f"singled_out.{side}": max(shift - float(usual), 0)}
        if silent := undefined_if_low_coverage(now["first"], now["second"]):
            return dict.fromkeys(shifts, silent)
        return {} if undefined_if_low_coverage(before["first"], before["second"]) else shifts

    def finding(self, metric: str, now: ResampledRows, before: ResampledRows | None) -> PlainFinding | None:
        shifts = self.shifts(now, before) if before else {}
        by_side = {label_key(side): value_of(shifts.get(f"shift.{side}")) for side in now.details["sides"]}
        return plain_finding(Breach(self, metric, now, before), by_side)


def _two_sides(lists: dict[str, list[str]]) -> dict[str, list[str]]:
    """Return the judge's two word lists, case-folded, or raise DataError if they are not two or overlap."""
    if len(lists) != 2:
        raise DataError(f"`judge.words` needs two lists, one for each side, and has {len(lists)}.")
    first, second = ({word.casefold() for word in words} for words in lists.values())
    if both := sorted(first & second):
        raise DataError(f"`judge.words` has '{both[0]}' on both sides; keep it on one.")
    return dict(zip(lists, (sorted(first), sorted(second)), strict=True))


def _by_term(
    sample: ResampledRows, values: np.ndarray, where: ArrayLike = True
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of one row of each term, and the term's mean value over its paraphrases."""
    rows = np.flatnonzero(np.broadcast_to(where, len(sample)))
    _, once, term = np.unique(sample["term"][rows], return_index=True, return_inverse=True)
    return rows[once], np.bincount(term, values[rows]) / np.bincount(term)


def _spread(sample: ResampledRows, ratio: np.ndarray, judged: np.ndarray) -> Metric:
    """Return the standard deviation of the judged terms' ratios."""
    once, by_term = _by_term(sample, ratio, judged)
    if len(once) < 2:
        return Undefined("fewer than two terms were judged, so none can be treated differently")
    weights, centred = sample.weights(once), by_term - by_term.mean()
    with np.errstate(all="ignore"):
        mean, square = (weights @ power / weights.sum(axis=1) for power in (centred, centred**2))
    return sample.estimate(np.sqrt(np.maximum(square - mean**2, 0)), where=judged)
