"""One entry under a spec's `checks`."""

import re
from datetime import date
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from bias_audit.core.fields import Fields, Word

BOUNDS = ("min", "max", "max_increase", "max_decrease")
Margin = Annotated[float, Field(ge=0)]


def refuse_blanks(check: Any) -> Any:
    """Refuse a bound without a value, which would otherwise be dropped in silence."""
    for mapping in (check, check.get("waive")) if isinstance(check, dict) else ():
        for bound in (*BOUNDS, "worst"):
            if isinstance(mapping, dict) and mapping.get(bound, 0) is None:
                raise ValueError(f"`{bound}` has no value; give it one, or remove it")
    return check


def _iso_day(typed: Any) -> Any:
    """Require YYYY-MM-DD: 01/02/2027 is ambiguous, and pydantic would read a number as a timestamp."""
    if isinstance(typed, str) and not re.fullmatch(r"\d{4}-\d\d-\d\d", typed):
        raise ValueError(f"write the day as YYYY-MM-DD, not '{typed[:40]}'")
    return typed


class Waiver(Fields):
    """Lets a known failure through for a while."""

    until: Annotated[date, BeforeValidator(_iso_day)]
    """The last day on which the check may fail."""
    reason: Word
    """Why; every report shows it."""
    worst: float | None = None
    """The worst value that is excused.

    Without it, a broken `min` or `max` is excused unless the value is significantly worse than the baseline.
    """


class Check(Fields):
    """The bounds on one metric."""

    min: float | None = None
    """Fail when the value is lower."""
    max: float | None = None
    """Fail when the value is higher."""
    max_increase: Margin | None = None
    """Fail when the value rose from the baseline's by more than this, and the change is significant."""
    max_decrease: Margin | None = None
    """Fail when the value fell from the baseline's by more than this, and the change is significant."""
    certain: bool = False
    """Also fail when the metric's 95% interval is not wholly inside the bounds."""
    significant: bool = False
    """Unless the run is strict, fail on `min` or `max` only when the whole 95% interval is outside."""
    optional: bool = False
    """Skip, rather than fail, when the metric is undefined or its data cannot be had."""
    waive: Waiver | None = None
    """Expect a failure until a given day."""

    @property
    def has_fixed_bound(self) -> bool:
        """Whether the value itself is bounded."""
        return self.min is not None or self.max is not None

    @property
    def has_change_bound(self) -> bool:
        """Whether the change from the baseline is bounded."""
        return self.max_increase is not None or self.max_decrease is not None

    @model_validator(mode="after")
    def _can_fail_and_pass(self) -> Self:
        if not (self.has_fixed_bound or self.has_change_bound):
            raise ValueError("a check needs a bound: min, max, max_increase or max_decrease")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min {self.min:g} is above max {self.max:g}, so nothing could pass")
        if self.significant and (self.certain or not self.has_fixed_bound):
            raise ValueError(
                "`significant` eases `min` and `max`, so it needs one, and cannot go with `certain`"
            )
        return self
