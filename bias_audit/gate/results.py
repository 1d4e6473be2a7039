"""What the gate finds, in the shape that reports store."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from bias_audit.spec.checks import Check

Verdict = Literal["pass", "fail", "undefined", "skipped", "waived", "error"]


class Record(BaseModel):
    """Part of a report. Keys that a later release added are kept."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)


class Reading(Record):
    """A metric's value with its 95% interval, or why it has none."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    clusters: int | None = None
    """How many clusters the interval rests on. A plain value has neither."""
    approximate: bool = False
    """The interval is of a maximum or a crossing, or rests on fewer than 30 clusters."""
    undefined: str | None = None
    nothing_to_find: str | None = None
    baseline: float | None = None
    change: "Reading | None" = None
    """The paired difference from the baseline."""


class CheckResult(Record):
    metric: str
    verdict: Verdict
    message: str = ""
    """The finding, in a sentence that follows the metric's name."""
    line: int = 1
    bounds: Check | None = None
    baseline_bounds: Check | None = None
    """The baseline's bounds, where they were different."""
    borderline: bool = False
    change_unevaluated: bool = False
    """The check has a change bound that could not be judged."""
    moved_most: list[str] = []
    example: list[str] = []
    """What a failure looks like, such as two prompts that get different answers."""
