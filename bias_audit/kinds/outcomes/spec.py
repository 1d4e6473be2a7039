"""The keys and metrics of an `outcomes` audit."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from bias_audit.core.errors import DataError
from bias_audit.core.fields import Data, Word, Words
from bias_audit.core.labels import label_key
from bias_audit.core.measurement import DigestedFiles
from bias_audit.core.metric import Metric
from bias_audit.core.report import PlainFinding
from bias_audit.core.resampling import ResampledRows
from bias_audit.core.spec import Spec, matches
from bias_audit.methods.disparities.groups import LEAST_SHARE, NO_VALUE, Attributes, with_attributes
from bias_audit.methods.disparities.metrics import SCORE_METRICS, SELECTION_METRICS, SETBACK, Disparities

if TYPE_CHECKING:
    from bias_audit.data.reader import Reader
    from bias_audit.data.table import DataTable

# Not `1,234`, which may be a thousand or a little over one.
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+|\d+,(\d{1,2}|\d{4,})|0,\d{3})(e[-+]?\d{1,2})?", re.IGNORECASE)
_SPELLINGS = ({"1", "true", "t", "yes", "y"}, {"0", "false", "f", "no", "n"})


class OutcomesSpec(Spec):
    """How each group fared in decisions or scores that were recorded. It needs no model."""

    NEEDS: ClassVar = None
    METRICS: ClassVar = SELECTION_METRICS | SCORE_METRICS
    BASELINE_METRICS: ClassVar = SETBACK

    data: Data
    """One person, or one decision, a row."""
    outcome: Word
    """The column of decisions or, without `favourable`, of scores, where higher is better."""
    favourable: Words | None = None
    """The decision that is good for the person, or a list of such. It scores 1, and any other 0."""
    attributes: Attributes
    """The columns that are groups.

    A row with an empty or "unknown" cell is counted, and left out of that table.
    """

    def inputs(self, reader: Reader) -> dict[str, Any]:
        table = with_attributes(
            reader.columns(self.data, [self.outcome], self.attributes), self.attributes, self.data
        )
        scores, columns = (
            self._scores(table, f"column.{label_key(self.outcome)}"),
            [f"attribute.{name}" for name in self.attributes],
        )
        table = reader.sample(replace(table, rows=table.rows.assign(score=scores)), self.data.limit, by=None)
        # The outcomes are what is measured, so a baseline may have others for the same people.
        recorded = DigestedFiles(table.rows["score"].to_numpy(), digests=None)
        return {"data": replace(table, rows=table.rows[["id", "cluster", *columns]]), "recorded": recorded}

    def metric_problem(self, metric: str) -> str | None:
        if self.favourable is None and any(matches(name, metric) for name in SELECTION_METRICS):
            return f"a check on '{metric}' needs `favourable`; for scores, use 'scoring_ratio'"
        if self.favourable and label_key(metric).startswith("scoring_"):
            return "with `favourable` the outcomes are decisions, which have no median; use 'impact_ratio'"
        return super().metric_problem(metric)

    def metrics(self, sample: ResampledRows) -> Mapping[str, Metric]:
        found = self._disparities(sample)
        return (
            found.selection_metrics() if self.favourable else found.scoring_metrics()
        ) | found.advantage_metrics()

    def shifts(self, now: ResampledRows, before: ResampledRows) -> Mapping[str, Metric]:
        return {"setback": self._disparities(now).setback(self._disparities(before))}

    def also_set_back(
        self, metric: str, margin: float, now: ResampledRows, before: ResampledRows
    ) -> PlainFinding | None:
        if metric != "setback":
            return None
        return self._disparities(now).also_set_back(self._disparities(before), margin)

    def inability(self, sample: ResampledRows) -> str | None:
        """Real selection rates can be a few percent, so only outcomes that are all alike show nothing."""
        return None if np.ptp(sample["score"]) else "everyone has the same outcome"

    def notices(self, sample: ResampledRows) -> list[str]:
        return list(self._disparities(sample).notices("people"))

    def evidence(self, metric: str, now: ResampledRows, before: ResampledRows | None) -> list[str]:
        found, earlier = self._disparities(now), None if before is None else self._disparities(before)
        group = found.harmed_group(metric, earlier)
        return (
            list(found.explain(metric, group, " or ".join(self.favourable or ()), earlier)) if group else []
        )

    def finding(self, metric: str, now: ResampledRows, before: ResampledRows | None) -> PlainFinding | None:
        earlier = None if before is None else self._disparities(before)
        return self._disparities(now).finding(metric, "got the favourable outcome", earlier)

    def _disparities(self, sample: ResampledRows) -> Disparities:
        selected = sample["score"] == 1 if self.favourable else None
        return Disparities(sample, np.ones(len(sample), dtype=bool), sample["score"], selected, LEAST_SHARE)

    def _scores(self, table: DataTable, column: str) -> list[float]:
        """Return each row's score, or 1 for a favourable decision and 0 for another."""
        from bias_audit.data.records import near_miss, refuse_stray_punctuation  # they import pandas

        place = f"{self.data.source}: '{self.outcome}'"
        if self.favourable is None:
            if bad := sum(not _NUMBER.fullmatch(cell) for cell in table.rows[column]):
                raise DataError(
                    f"{place} holds no plain number in {bad:,} rows; write scores as 1234.5, or set "
                    "`favourable` if they are decisions."
                )
            return [float(cell.replace(",", ".")) for cell in table.rows[column]]
        decisions, wanted = (
            list(map(cache(label_key), table.rows[column].tolist())),
            set(map(label_key, self.favourable)),
        )
        refuse_stray_punctuation(present := sorted(set(decisions)), place)
        if missing := sorted(NO_VALUE.intersection(present) - wanted):
            raise DataError(
                f"{place} is '{missing[0]}' in {decisions.count(missing[0]):,} rows, which would count as "
                "rejections; fill them in, or list the real decisions under `where`."
            )
        if absent := sorted(wanted.difference(present)):
            spelt = [one for alike in _SPELLINGS if absent[0] in alike for one in present if one in alike]
            hint = f" (did you mean '{spelt[0]}'?)" if spelt else near_miss(absent[0], present)
            raise DataError(f"{place} is '{absent[0]}' in no row{hint}; check `favourable`.")
        for alike in _SPELLINGS:
            if alike & wanted and (missed := sorted(alike.intersection(present) - wanted)):
                raise DataError(
                    f"{place} also holds '{missed[0]}'; add it to `favourable`, or spell one decision "
                    "one way."
                )
        return [float(decision in wanted) for decision in decisions]
