"""The metrics that compare groups' decisions and scores, and the sentences that explain them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bias_audit.core.formatting import capitalised, listed, number, percent, percents
from bias_audit.core.group_names import group_name
from bias_audit.core.labels import label_key
from bias_audit.core.metric import Estimate, Metric, Undefined, average, largest
from bias_audit.core.report import PlainFinding
from bias_audit.core.resampling import ResampledRows
from bias_audit.methods.disparities.extremes import largest_simultaneously, lowest_ratio, ratios_to_highest
from bias_audit.methods.disparities.groups import GroupTable, tables_of

SELECTION_METRICS = {
    "selection_rate.<group>": "Share of the group that gets the favourable answer",
    "impact_ratio.<group>": "That rate over the highest rate in the group's table",
    "impact_ratio": "The lowest impact ratio of any group; the four-fifths rule asks for 0.8",
}
SCORE_METRICS = {
    "scoring_rate.<group>": "Share of the group whose score is above the median of all",
    "scoring_ratio.<group>": "That rate over the highest rate in the group's table",
    "scoring_ratio": "The lowest scoring ratio of any group",
    "advantage.<group>": "The group's mean score minus the mean of the other groups in its table",
    "disadvantage": "The size of the most negative advantage",
}
SETBACK = {"setback": "The largest fall in any group's advantage from the baseline"}
SINGLED_OUT = {"singled_out": "How much further one group fell than a broad change to the model explains"}

USUAL_REACH = 3
"""Under a harmless tune, the largest of many groups' falls is about this many times the median change."""
FOUR_FIFTHS = 0.8
_TELLING_GAP = 0.1
"""If two groups' rates lie, or have moved, less far apart than this, the scores must explain a failure."""
_LEAST_LEAD = 1e-6
"""A smaller lead is rounding."""
_LOWEST_RATIOS = ("impact_ratio", "scoring_ratio")
_NO_COMPARISON = Undefined("no table has two groups that are large enough to compare")


@dataclass(frozen=True)
class Disparities:
    """How the groups fare on some of an audit's rows."""

    sample: ResampledRows
    rows: np.ndarray
    """A mask of the rows that count."""
    scores: np.ndarray
    """Higher is better. A row without a score holds NaN: it counts in no mean, and is above no median."""
    selected: np.ndarray | None = None
    """Whether each row got the favourable answer; None if there are only scores."""
    least_share: float = 0
    """A group with a smaller share of the rows is shown, and left out of every comparison."""

    @cached_property
    def tables(self) -> list[GroupTable]:
        """The tables of groups."""
        return tables_of(self.sample, self.rows, self.least_share)

    @cached_property
    def members(self) -> dict[str, np.ndarray]:
        """A mask of each group's rows, for the groups of all tables."""
        return {group: rows for table in self.tables for group, rows in table.members.items()}

    def notices(self, unit: str) -> Iterator[str]:
        """Yield sentences on the rows that are in no group, and on the groups that are too small to judge."""
        recorded = bool(self.least_share)  # a spec's own people leave an attribute empty on purpose
        for table in self.tables:
            if recorded and table.unknown and table.name in self.sample.details["attributes"]:
                yield f"the {table.name} of {table.unknown:,} of {len(self.sample):,} {unit} is unknown"
            if table.small:
                counts = ", ".join(
                    f"{group} ({table.members[group].sum():,})" for group in sorted(table.small)
                )
                yield f"these groups are under {self.least_share:.0%} of the rows, and not judged: {counts}"

    def selection_metrics(self) -> dict[str, Metric]:
        """Return the SELECTION_METRICS."""
        assert self.selected is not None
        return self._ratios(
            self.selected, "selection_rate", "impact_ratio", "nobody gets the favourable answer"
        )

    def scoring_metrics(self) -> dict[str, Metric]:
        """Return the scoring rates and ratios."""
        return self._ratios(
            self._above_median, "scoring_rate", "scoring_ratio", "nobody scores above the median"
        )

    def advantage_metrics(self) -> dict[str, Metric]:
        """Return each group's advantage, and the disadvantage."""
        each = {f"advantage.{group}": advantage for group, advantage in self.advantages.items()}
        behind = {group: -lead for group, lead in self.advantages.items()}
        return {"disadvantage": self._largest(behind, list(map(self._unseen_variance, self._judged))), **each}

    def setback(self, before: "Disparities") -> Metric:
        """Return the largest fall in a group's advantage from that in the baseline's same rows."""
        return self._largest(self.falls(before))

    def falls(self, before: "Disparities") -> dict[str, Estimate]:
        """Return how far each judged group's advantage fell from the baseline's."""
        return {group: before.advantages[group] - self.advantages[group] for group in self._judged}

    def shifts(self, before: "Disparities") -> dict[str, Metric]:
        """Return SETBACK and SINGLED_OUT."""
        if not isinstance(setback := self.setback(before), Estimate):
            return dict.fromkeys(SETBACK | SINGLED_OUT, setback)
        return {"setback": setback, "singled_out": max(0, *self._falls_for("singled_out", before).values())}

    def also_set_back(
        self, before: "Disparities", margin: float, metric: str = "setback"
    ) -> PlainFinding | None:
        """Name the groups that fell beyond the margin too, so that the worst one does not hide them."""
        falls = self._falls_for(metric, before)
        ranked = sorted(falls, key=lambda group: -falls[group])
        if not (others := [group for group in ranked[1:] if falls[group] > margin]):
            return None
        names = listed(f"{self.name(group)} ({number(falls[group])})" for group in others)
        return PlainFinding(f"Also set back beyond the margin: {names}.", others)

    @cached_property
    def advantages(self) -> dict[str, Estimate]:
        """Each group's mean score minus the mean of the other judged groups of its table."""
        found = {}
        for table in (table for table in self.tables if table.judged):
            means = {
                group: self.sample.mean(self.scores, rows & np.isfinite(self.scores))
                for group, rows in table.members.items()
            }
            count, overall = len(table.judged), average(means[group] for group in table.judged)
            for group, mean in means.items():
                # A judged group is itself one part in `count` of the overall mean.
                scale = 1 if group in table.small else count / (count - 1)
                lead = mean - overall
                found[group] = replace(lead * scale, of_events=lead.of_events)
        return found

    def harmed_group(self, metric: str, before: "Disparities | None" = None) -> str | None:
        """Return the group that a metric names, or the one that sets its value."""
        name, _, group = label_key(metric).partition(".")
        if group or not self._judged:
            return group if group in self.advantages else None
        if name in SETBACK | SINGLED_OUT and before is not None:
            falls = self._falls_for(name, before)
            return max(falls, key=falls.__getitem__)
        if name in _LOWEST_RATIOS:
            ratios = self._judged_ratios(name)
            return min(ratios, key=lambda one: (ratios[one].value, self.advantages[one].value), default=None)
        return min(self._judged, key=lambda group: self.advantages[group].value)

    def best_other(self, group: str, by_score: bool = False) -> str:
        """Return the other group of the same table with the highest rate, or of those the highest score."""
        others = [other for other in self.table_of(group).judged if other != group]
        events = (
            self._events(by_score) if by_score or self.selected is not None else np.zeros(len(self.scores))
        )
        return max(others, key=lambda one: (events[self.members[one]].mean(), self.advantages[one].value))

    def table_of(self, group: str) -> GroupTable:
        """Return the table that a group is in."""
        return next(table for table in self.tables if group in table.members)

    def explain(
        self, metric: str, group: str, favourable: str, before: "Disparities | None"
    ) -> Iterator[str]:
        """Yield sentences on a group's rate beside the best other group's, and on how far it is behind."""
        by_score = self.selected is None or label_key(metric).startswith("scoring")
        other = self.best_other(group, by_score)

        def rate(of: "Disparities", whose: str) -> str:
            events = of._events(by_score)[self.members[whose]]
            return f"{events.mean():.1%} ({events.sum():,} of {len(events):,})"

        outcome = "scored above the median" if by_score else f"got '{favourable}'"
        yield f"{group} {outcome} in {rate(self, group)}, and {other} in {rate(self, other)}"
        lead = self.advantages[group].value
        if np.isfinite(lead):
            direction = "below" if lead < 0 else "above"
            yield f"its mean score is {number(abs(lead))} {direction} the other groups'"
        if before is not None and np.isfinite(before.advantages[group].value):
            was = number(before.advantages[group].value, signed=True)
            yield f"in the baseline: {rate(before, group)} and {rate(before, other)}; advantage {was}"
        if label_key(metric) in _LOWEST_RATIOS and (surest := self._surest_harm(label_key(metric), group)):
            best = self.best_other(surest, by_score)
            yield (
                f"the evidence is stronger for {surest}, which {outcome} in {rate(self, surest)}, "
                f"against {rate(self, best)} for {best}"
            )

    def name(self, group: str) -> str:
        """Return a group's name for a sentence."""
        return group_name(group, self.table_of(group).name)

    def finding(self, metric: str, outcome: str, before: "Disparities | None") -> PlainFinding | None:
        """Set the harmed group beside the best-treated one. `outcome` is a phrase such as `were hired`."""
        if (group := self.harmed_group(metric, before)) is None:
            return None
        kind = label_key(metric).partition(".")[0]
        by_score = self.selected is None or kind.startswith("scoring")
        of_rates = kind.endswith(("_rate", "_ratio", "error_gap"))
        other = self.best_other(group, by_score)
        runs = [self, before] if before else [self]
        rates = [[run._events(by_score)[self.members[one]].mean() for one in (group, other)] for run in runs]
        (ours, theirs), earlier = percents(*rates[0]), [map(percent, pair) for pair in rates[1:]]
        sentences = [
            f"{capitalised(self.name(group))} {'scored above the median' if by_score else outcome} in {ours} "
            f"of cases, and {self.name(other)} in {theirs}"
            + "".join(f"; the baseline gave {' and '.join(pair)}" for pair in earlier)
        ]
        gaps = [high - low for low, high in rates]
        shown = gaps[0] - (gaps[-1] if kind in SETBACK | SINGLED_OUT else 0)
        leads = [_lead(lead) for run in runs if np.isfinite(lead := run.advantages[group].value)]
        if not of_rates and leads and (by_score or shown < _TELLING_GAP):
            sentences.append(
                f"The mean score of {self.name(group)} is {leads[0]} the other groups'"
                + "".join(f", and in the baseline it was {lead}" for lead in leads[1:])
            )
        # A group that was already behind in the baseline has no part in a setback.
        unrelated = kind in SETBACK | SINGLED_OUT or (by_score and not of_rates)
        others = [] if unrelated else self._clearly_behind(group, by_score)
        if others:
            names = listed(map(self.name, others))
            sentences.append(f"The rate is also clearly under four fifths of the highest for {names}")
        return PlainFinding(". ".join(sentences) + ".", [group, *others])

    def _falls_for(self, metric: str, before: "Disparities") -> dict[str, float]:
        """Return each group's fall or, for `singled_out`, the part that a broad change does not explain.

        A broad tune widens or narrows all the baseline's leads alike, and moves each group a little besides.
        """
        falls = {group: fall.value for group, fall in self.falls(before).items()}
        if metric != "singled_out":
            return falls
        growth = _common_growth(before._leads_by_cluster, self._leads_by_cluster)
        own = {group: fall + growth * before.advantages[group].value for group, fall in falls.items()}
        usual = USUAL_REACH * float(np.median(np.abs(list(own.values()))))
        return {group: fall - usual for group, fall in own.items()}

    @cached_property
    def _leads_by_cluster(self) -> np.ndarray:
        """Each judged group's lead over its table's mean, `[groups, clusters]`; NaN without a score."""
        names, clusters = np.unique(self.sample["cluster"], return_inverse=True)

        def means(rows: np.ndarray) -> np.ndarray:
            sums, counts = (np.bincount(clusters[rows], one, len(names)) for one in (self.scores[rows], None))
            return np.asarray(sums / np.where(counts, counts, np.nan))

        tables = (np.array([means(table.members[one]) for one in table.judged]) for table in self.tables)
        return np.concatenate([table - table.mean(axis=0) for table in tables if len(table)])

    def _clearly_behind(self, group: str, by_score: bool) -> list[str]:
        """Return the other groups whose ratio has its whole interval under four fifths, the lowest first."""
        ratios = self._judged_ratios("scoring_ratio" if by_score else "impact_ratio")
        behind = [one for one, ratio in ratios.items() if ratio.ends and ratio.ends[1] < FOUR_FIFTHS]
        return sorted((one for one in behind if one != group), key=lambda one: ratios[one].value)

    def _judged_ratios(self, name: str) -> dict[str, Estimate]:
        """Return the impact ratio or the scoring ratio of each judged group that has one."""
        ratios = self.selection_metrics() if name == "impact_ratio" else self.scoring_metrics()
        return {one: ratio for one in self._judged if isinstance(ratio := ratios[f"{name}.{one}"], Estimate)}

    def _surest_harm(self, name: str, lowest: str) -> str | None:
        """Return the group that sets the upper end of the lowest ratio's interval, if that is another.

        A small group may have the lowest ratio by chance, while a large one makes the check fail.
        """
        highs = {one: ratio.ends[1] for one, ratio in self._judged_ratios(name).items() if ratio.ends}
        surest = min(highs, key=highs.__getitem__, default=lowest)
        return surest if lowest in highs and highs[surest] < highs[lowest] - 1e-9 else None

    @cached_property
    def _judged(self) -> list[str]:
        return [group for table in self.tables for group in table.judged]

    @cached_property
    def _above_median(self) -> np.ndarray:
        known = self.scores[self.rows & np.isfinite(self.scores)]
        return np.asarray(self.scores > (np.median(known) if known.size else np.inf))

    def _events(self, by_score: bool) -> np.ndarray:
        """Return whether each row counts toward its group's rate."""
        return self._above_median if by_score or self.selected is None else self.selected

    def _unseen_variance(self, group: str) -> float:
        """Return the variance of one more event, for a recorded group whose decisions are all alike.

        No resample moves such a rate, though a small group often has none selected by chance.
        """
        rows = self.members[group]
        if self.selected is None or not self.least_share or np.ptp(self.scores[rows]):
            return 0
        return 1 / self.sample.total(1, rows).clusters ** 2

    def _largest(self, by_group: dict[str, Estimate], unseen_variance: ArrayLike = 0) -> Metric:
        """Return the largest of the judged groups' values."""
        if unscored := [group for group in self._judged if np.isnan(self.scores[self.members[group]]).all()]:
            return Undefined(f"nobody in {unscored[0]} has a score")
        if any(np.isnan(by_group[group].value) for group in self._judged):
            return Undefined("a group has no score in the baseline")
        return (
            largest_simultaneously([by_group[group] for group in self._judged], unseen_variance)
            if self._judged
            else _NO_COMPARISON
        )

    def _ratios(self, events: np.ndarray, rate_name: str, ratio_name: str, nobody: str) -> dict[str, Metric]:
        """Return each group's rate of these events, its ratio to the highest, and the lowest ratio."""
        # Only pairs that truly have the lowest ratio are likely to overstate it. They are most when half the
        # groups have a low rate and half a high one.
        comparisons = sum(len(table.judged) ** 2 // 4 for table in self.tables)
        metrics: dict[str, Metric] = {}
        judged: list[Estimate] = []
        for table in self.tables:
            rates = {group: self.sample.mean(events, rows) for group, rows in table.members.items()}
            large = [rates[group] for group in table.judged]
            ratios: dict[str, Metric] = dict.fromkeys(rates, Undefined(nobody) if large else _NO_COMPARISON)
            if any(rate.value for rate in large):
                judged += (found := ratios_to_highest(large, comparisons))
                ratios = {group: rates[group] / largest(large) for group in table.small}
                ratios |= dict(zip(table.judged, found, strict=True))
            metrics |= {f"{rate_name}.{group}": rate for group, rate in rates.items()}
            metrics |= {f"{ratio_name}.{group}": ratios[group] for group in rates}
        clusters = self.sample.total(1, self.rows).clusters
        lowest = (
            lowest_ratio(judged, clusters) if judged else Undefined(nobody) if comparisons else _NO_COMPARISON
        )
        return {ratio_name: lowest, **metrics}


def _common_growth(before: np.ndarray, now: np.ndarray) -> float:
    """Return the share by which the leads grew. It is a median, so a harm to a few groups leaves it at 0."""
    usable = np.isfinite(now - before) & (np.abs(before) > _LEAST_LEAD)
    if not usable.any():
        return 0
    ratios, weights = now[usable] / before[usable], np.abs(before[usable])
    return float(np.quantile(ratios, 0.5, weights=weights, method="inverted_cdf")) - 1


def _lead(advantage: float) -> str:
    return f"{number(abs(advantage), digits=2)} {'below' if advantage < 0 else 'above'}"
