"""How far two rankings, of edges or of features, agree at the top."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from bias_audit.gate.metric import Metric, NothingToFind, Undefined

SELF_OVERLAP = "self_overlap_pct"
BASELINE_OVERLAP = "baseline_overlap_pct"


def top_of(scores: np.ndarray, top: int) -> list[int]:
    """By falling absolute score. Zeros are left out: they tie, and so would be alike in every ranking."""
    ranked = np.argsort(-np.abs(scores), kind="stable")
    return [int(index) for index in ranked[: min(top, np.count_nonzero(scores))]]


def overlap_pct(one: Collection[Hashable], other: Collection[Hashable]) -> float:
    """NaN if either is empty."""
    return 100 * len(set(one) & set(other)) / max(len(one), len(other)) if one and other else np.nan


def top_overlap_pct(one: np.ndarray, other: np.ndarray, top: int) -> float:
    return overlap_pct(top_of(one, top), top_of(other, top))


def chance_overlap_pct(one: np.ndarray, other: np.ndarray, top: int) -> float:
    """The expected overlap if each ranking's non-zero scores were shuffled among themselves."""
    scoring = np.array([np.count_nonzero(one), np.count_nonzero(other)])
    if not scoring.all():
        return np.nan
    taken = np.minimum(scoring, top)
    return float(100 * np.count_nonzero((one != 0) & (other != 0)) * np.prod(taken / scoring) / taken.max())


def self_overlap(details: Mapping[str, Any]) -> dict[str, Metric]:
    if SELF_OVERLAP not in details:  # an earlier release's report
        return {}
    too_few = Undefined("one half of the terms gives no score; add terms")
    return {SELF_OVERLAP: too_few if details[SELF_OVERLAP] is None else details[SELF_OVERLAP]}


def baseline_overlap(
    now: Sequence[str] | Undefined | NothingToFind, before: Sequence[str] | Undefined | NothingToFind
) -> dict[str, Metric]:
    """From the names at the top of each run's ranking, or the reason why it has none."""
    if isinstance(now, Undefined | NothingToFind):
        return {BASELINE_OVERLAP: now}
    return (
        {} if isinstance(before, Undefined | NothingToFind) else {BASELINE_OVERLAP: overlap_pct(now, before)}
    )
