"""Read every metric of an audit, alone or paired with a baseline."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bias_audit.core.intervals import read, value_of
from bias_audit.core.labels import label_key
from bias_audit.core.metric import Estimate, Metric, NothingToFind
from bias_audit.core.report import MetricResult
from bias_audit.core.resampling import ResampledRows
from bias_audit.core.spec import Spec

MOVERS_NAMED = 5
MOVERS_TRIED = 1000
GROUPS_TRIED = 32
"""Fewer than of terms, since each try computes every group's metrics."""


@dataclass(frozen=True)
class BaselineComparison:
    """An audit's rows and, if there is a baseline, the baseline's same rows in the same order."""

    spec: Spec
    now: ResampledRows
    before: ResampledRows | None = None

    @cached_property
    def readings(self) -> dict[str, MetricResult]:
        """Every metric's result, with its change from the baseline, by the `label_key` of its name."""
        current = _keyed(self.spec.metrics(self.now))
        readings = {name: read(metric) for name, metric in current.items()}
        if self.before is None:
            return readings
        for name, earlier in _keyed(self.spec.metrics(self.before)).items():
            # Where the baseline had no effect to measure, all of this model's is new.
            earlier = (
                0.0
                if isinstance(earlier, NothingToFind)
                and name in readings
                and readings[name].value is not None
                else earlier
            )
            if name in readings and np.isfinite(value_of(earlier)):
                readings[name].baseline = value_of(earlier)
                if readings[name].value is not None:
                    readings[name].change = read(_difference(current[name], earlier))
        unmoved = _keyed(self.spec.shifts(self.before, self.before))
        for name, shift in _keyed(self.spec.shifts(self.now, self.before)).items():
            readings[name] = read(shift)
            if readings[name].value is not None:
                at_rest = 0.0 if isinstance(unmoved[name], NothingToFind) else unmoved[name]
                readings[name].baseline = value_of(at_rest) or None
                readings[name].change = read(_difference(shift, at_rest))
        return readings

    def moved_most(self, metric: str) -> list[str]:
        """Return the terms or groups whose baseline rows, put back, would undo the most of a change."""
        change = self.readings[metric].change
        if change is None or not change.value:
            return []
        undone = {
            mover: (self.readings[metric].value or 0) - value_of(metrics.get(metric))
            for mover, metrics in self._with_each_restored.items()
        }
        toward = {mover: amount / change.value for mover, amount in undone.items()}
        movers = [mover for mover, share in toward.items() if mover and share > 1e-6]
        return sorted(movers, key=lambda mover: -toward[mover])[:MOVERS_NAMED]

    @cached_property
    def _with_each_restored(self) -> dict[str, dict[str, Metric]]:
        """For each term or group, the metrics with its rows replaced by the baseline's."""
        if self.before is None or self.spec.BREAKDOWN_COLUMN is None:
            return {}
        before = ResampledRows(self.before.columns, self.before.details, resample=False)
        movers = self.now[self.spec.BREAKDOWN_COLUMN]
        shared = [name for name in self.now.columns if name in before.columns]
        distance = sum(_distance(self.now[name], before[name]) for name in shared)
        restored, tried = {}, GROUPS_TRIED if self.spec.BREAKDOWN_COLUMN == "group" else MOVERS_TRIED
        for mover in list(dict.fromkeys(movers[np.argsort(-distance, kind="stable")]))[:tried]:
            columns = {name: np.where(movers == mover, before[name], self.now[name]) for name in shared}
            mixed = ResampledRows(self.now.columns | columns, self.now.details, resample=False)
            restored[str(mover)] = _keyed({**self.spec.metrics(mixed), **self.spec.shifts(mixed, before)})
        return restored


def _keyed(metrics: Mapping[str, Metric]) -> dict[str, Metric]:
    return {label_key(name): metric for name, metric in metrics.items()}


def _difference(now: Metric, before: Metric) -> Metric:
    """Return the change between two metrics, resample by resample if both are estimates."""
    if isinstance(now, Estimate) and isinstance(before, Estimate):
        if now.ends and not before.draws.any():  # subtracting nothing must not cost it its own interval
            return now
        change: Estimate = now - before
        return change
    return value_of(now) - value_of(before)


def _distance(now: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Return how far each row moved in one column, beyond the usual row. A changed label counts 1."""
    if now.dtype.kind != "f" or before.dtype.kind != "f":
        return np.asarray(now != before, dtype=float)
    change = np.nan_to_num(now - before)
    return np.asarray(np.abs(change - np.median(change)))
