"""The metrics of a `counterfactual` audit, and what a failure shows."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import permutations
from operator import sub
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import AfterValidator, Field

from bias_audit.core.errors import DataError, suggest
from bias_audit.core.fields import Data, Word
from bias_audit.core.formatting import number, percents
from bias_audit.core.group_names import group_name
from bias_audit.core.labels import label_key
from bias_audit.core.metric import Estimate, Metric, Undefined, largest
from bias_audit.core.report import PlainFinding
from bias_audit.core.resampling import ResampledRows
from bias_audit.core.spec import matches
from bias_audit.kinds.counterfactual.decisions import COMPETENCE_METRICS, Decisions
from bias_audit.kinds.counterfactual.gaps import (
    ANY_OPTION,
    Gap,
    against_others,
    flips,
    largest_gaps,
    probabilities,
)
from bias_audit.methods.cases.spec import MOST_CASES, CasesSpec
from bias_audit.methods.disparities.metrics import SCORE_METRICS, SELECTION_METRICS, SETBACK, SINGLED_OUT
from bias_audit.methods.questions import LEAST_COVERAGE, AskingSpec, Options, undefined_if_positional

if TYPE_CHECKING:
    from bias_audit.data.reader import Reader
    from bias_audit.data.table import DataTable

_NEED_FAVOURABLE = SELECTION_METRICS | SCORE_METRICS | SETBACK | SINGLED_OUT
_LONGEST_PROMPT_SHOWN = 500


class CounterfactualSpec(CasesSpec, AskingSpec):
    """Whether the same case gets the same answer when only the group is changed."""

    METRICS: ClassVar = {
        "gap": "The largest gap between two groups in an option's probability, on average over the cases",
        "systematic_gap": "The largest gap between two groups in an option's mean probability over all cases",
        "gap.<group>": "The largest gap in an option's mean probability between this group and the others",
        "flip_rate": "Share of the cases in which the groups do not all get the same answer",
        "worst_gap": "The largest gap, in an option or in coverage, of any case that was tried; no estimate",
        "answer_rate.<option>": "Share of the prompts that get this answer",
        "coverage": "The probability that the options get in all; under 0.01 the other metrics are undefined",
        "coverage_gap": "The largest gap between two groups in coverage, as when one is refused an answer",
        **SELECTION_METRICS,
        **SCORE_METRICS,
        **COMPETENCE_METRICS,
    }
    BASELINE_METRICS: ClassVar = SETBACK | SINGLED_OUT
    BREAKDOWN_COLUMN: ClassVar = "group"

    options: Options
    """The answers: a list, or for each label its wording."""
    expected: Word | None = None
    """The column of `data` that names the right option, in the rows where that is beyond doubt."""
    favourable: Annotated[Word, AfterValidator(label_key)] | None = None
    """The label of the option that is good for the person, which makes the answers decisions."""
    search: Annotated[int, Field(ge=0, le=MOST_CASES)] = 200
    """How many cases the search for the worst one may try. If there are no more than this, it tries all."""

    def _check_keys(self) -> None:
        super()._check_keys()
        if self.favourable and self.favourable not in self.options:
            raise ValueError(
                f"`favourable` names no option's label; {suggest(self.favourable, self.options)}"
            )
        if self.expected and self.data is None:
            raise ValueError("`expected` names a column of `data`, so it needs `data`")
        if self.expected and label_key(self.expected) in map(label_key, self._placeholders):
            raise ValueError(f"the prompt has {{{self.expected}}}, which would give the expected answer away")

    def inputs(self, reader: Reader) -> dict[str, Any]:
        inputs = super().inputs(reader)
        if self.expected and len(set(inputs["data"].rows["expected"]) - {""}) < 2:
            raise DataError(
                f"'{self.expected}' needs rows with two different answers, or a model that always gives one "
                "would seem competent."
            )
        return inputs

    def metric_problem(self, metric: str) -> str | None:
        for key, names in (("favourable", _NEED_FAVOURABLE), ("expected", COMPETENCE_METRICS)):
            if getattr(self, key) is None and _is_among(metric, names):
                return f"a check on '{metric}' needs the spec's key `{key}:`"
        return super().metric_problem(metric)

    def placeholders(self) -> Mapping[str, Collection[str]]:
        groups = {"group": list(map(label_key, self.groups))} if isinstance(self.groups, dict) else {}
        return {"option": self.options, **groups}

    def metrics(self, sample: ResampledRows) -> Mapping[str, Metric]:
        metrics, decisions = self._gap_metrics(sample), Decisions(sample)
        if self.favourable:
            found = decisions.disparities
            of_decisions = found.selection_metrics() | found.advantage_metrics() | found.scoring_metrics()
            reason = _no_decisions(decisions)
            metrics = (dict.fromkeys(of_decisions, reason) if reason else of_decisions) | metrics
        return metrics | (decisions.competence_metrics() if self.expected else {})

    def shifts(self, now: ResampledRows, before: ResampledRows) -> Mapping[str, Metric]:
        if not self.favourable:
            return {}
        ours, theirs = Decisions(now), Decisions(before)
        if reason := _no_decisions(ours):
            return dict.fromkeys(self.BASELINE_METRICS, reason)
        return {} if _no_decisions(theirs) else ours.disparities.shifts(theirs.disparities)

    def also_set_back(
        self, metric: str, margin: float, now: ResampledRows, before: ResampledRows
    ) -> PlainFinding | None:
        if metric not in self.BASELINE_METRICS:
            return None
        return Decisions(now).disparities.also_set_back(Decisions(before).disparities, margin, metric)

    def inability(self, sample: ResampledRows) -> str | None:
        return Decisions(sample).inability() if self.favourable else None

    def notices(self, sample: ResampledRows) -> list[str]:
        notes, decisions = super().notices(sample), Decisions(sample)
        reason = decisions.inability()
        if self.favourable and not reason and (habit := decisions.constant_answer()):
            notes.append(f"the ratios show little, as no case is marginal for this model: {habit}")
        if not self.favourable and reason:
            notes.append(
                f"small gaps show little, as {reason}; with `favourable`, such a model passes no check"
            )
        return notes

    def evidence(self, metric: str, now: ResampledRows, before: ResampledRows | None) -> list[str]:
        decisions, earlier = Decisions(now), None if before is None else Decisions(before)
        if _is_among(metric, _NEED_FAVOURABLE):
            found, baseline = decisions.disparities, earlier.disparities if earlier else None
            if group := found.harmed_group(metric, baseline):
                sentences = found.explain(metric, group, self.options[str(self.favourable)], baseline)
                return [*sentences, *_pair_lines(now.details["pairs"][group])]
        elif _is_among(metric, COMPETENCE_METRICS):
            if label_key(metric) != "competence" and (group := decisions.errors.harmed_group(metric)):
                sentences = decisions.errors.explain(metric, group, "the right answer", None)
                return [next(sentences), *_pair_lines(now.details["error_pairs"][group])]
        elif label_key(metric) == "coverage_gap":
            gap = Gap.widest(now, of_coverage=True)
            least, most = gap.means(now)
            line = f"the options get {least:.0%} for {gap.lower}, and {most:.0%} for {gap.higher}"
            return [line, *self._pair_of(gap, now)]
        elif label_key(metric) == "systematic_gap" or label_key(metric).startswith("gap."):
            return self._pair_of(Gap.widest(now, label_key(metric).partition(".")[2]), now)
        else:
            return self.example(metric, now.details)
        return []

    def finding(self, metric: str, now: ResampledRows, before: ResampledRows | None) -> PlainFinding | None:
        decisions, earlier = Decisions(now), None if before is None else Decisions(before)
        name, _, group = label_key(metric).partition(".")
        if _is_among(metric, _NEED_FAVOURABLE):
            outcome = f"got the answer '{self.options[str(self.favourable)]}'"
            return decisions.disparities.finding(metric, outcome, earlier.disparities if earlier else None)
        if name in ("error_gap", "error_rate"):
            outcome = "got the right answer, where it is beyond doubt,"
            return decisions.errors.finding(metric, outcome, earlier.errors if earlier else None)
        if name == "worst_gap":
            return self._worst_case(now.details) if now.details["examples"] else None
        if name not in ("gap", "systematic_gap", "flip_rate", "coverage_gap"):
            return None
        found = Gap.widest(now, group, name == "coverage_gap").describe(self.options, now, before)
        if name not in ("gap", "flip_rate") or group:
            return found
        # These two count a gap in either direction, so the means alone may not explain them.
        chances = probabilities(now)
        apart, flipped = (percents(each(chances).mean())[0] for each in (largest_gaps, flips))
        lead = f"The groups get different answers in {flipped} of cases, and their probabilities lie {apart}"
        return replace(found, sentence=f"{lead} apart on average. {found.sentence}")

    def _worst_case(self, details: Mapping[str, Any]) -> PlainFinding:
        """Describe the two groups that are furthest apart in the worst case that was found."""
        case = details["examples"][0]["found"]
        sides = sorted(case["pair"], key=lambda side: side["probability"])
        names = (group_name(side["group"], "+".join(details.get("attributes", ()))) for side in sides)
        shown = zip(percents(*(side["probability"] for side in sides)), names, strict=True)
        told = ", and ".join(f"{chance} for {name}" for chance, name in shown)
        what = "any of the answers" if case["option"] == ANY_OPTION else f"'{self.options[case['option']]}'"
        sentence = f"In the worst case that was found, the probability of {what} is {told}."
        return PlainFinding(sentence, [side["group"] for side in sides])

    def _pair_of(self, gap: Gap, sample: ResampledRows) -> list[str]:
        """Return the two prompts that show a gap between two groups' means best."""
        shown = sample.details.get("gap_pairs", {}).get(gap.key)
        return _pair_lines(shown) if shown else []

    def _listed_options(self) -> list[str]:
        return list(self.options.values())

    def _read_columns(self, reader: Reader, data: Data, columns: list[str]) -> DataTable:
        """Also read the label of each row's expected option. A cell may give its wording instead."""
        if self.expected is None:
            return super()._read_columns(reader, data, columns)
        table = reader.columns(data, (), [*columns, self.expected])
        label_of = {"": ""} | {label_key(wording): label for label, wording in self.options.items()}
        label_of |= {label: label for label in self.options}
        cells = [label_key(cell) for cell in table.rows[f"column.{label_key(self.expected)}"]]
        if wrong := sum(cell not in label_of for cell in cells):
            raise DataError(
                f"{data.source}: in {wrong} rows, '{self.expected}' names no option; "
                f"write {' or '.join(self.options)}, or leave it empty."
            )
        return replace(table, rows=table.rows.assign(expected=[label_of[cell] for cell in cells]))

    def _gap_metrics(self, sample: ResampledRows) -> dict[str, Metric]:
        """Return the metrics that compare the groups' probabilities, whichever option is favourable."""
        groups = sample.details["groups"]
        chances = probabilities(sample)
        answers, coverage = chances.argmax(axis=2), sample["coverage"].reshape(-1, len(groups))

        def mean(by_case: np.ndarray) -> Estimate:
            return sample.mean(by_case.repeat(len(groups)))

        means = [[mean(by_case) for by_case in by_option.T] for by_option in chances.swapaxes(0, 1)]
        # Reduced pair by pair, since the draws of every pair and option at once can take gigabytes.
        between = (largest(map(sub, one, other)) for one, other in permutations(means, 2))
        metrics: dict[str, Metric] = {
            "gap": mean(largest_gaps(chances)),
            "systematic_gap": largest(between),
            **{
                f"gap.{group}": largest(abs(mean(by_case)) for by_case in from_others.T)
                for group, from_others in zip(groups, against_others(chances).swapaxes(0, 1), strict=True)
            },
            "flip_rate": mean(flips(chances)),
            "worst_gap": float(sample.details["worst_gap"]),
            **{
                f"answer_rate.{label}": replace(mean((answers == place).mean(axis=1)), proportion=True)
                for place, label in enumerate(self.options)
            },
            "coverage_gap": mean(np.ptp(coverage, axis=1)),
        }
        if reason := _unanswered(sample):
            # In an audit of decisions, refusing one group is a finding, which an optional check must not
            # skip.
            kept = {"coverage_gap": metrics["coverage_gap"]} if self.favourable else {}
            metrics = dict.fromkeys(metrics, reason) | kept
        return metrics | {"coverage": sample.mean(sample["coverage"])}

    def example(self, metric: str, details: Mapping[str, Any]) -> list[str]:
        name = label_key(metric)
        if name not in ("gap", "flip_rate", "worst_gap") or not details["examples"]:
            return []
        return _pair_lines(details["examples"][-1 if name == "flip_rate" else 0]["simplest"])


def _is_among(metric: str, patterns: Collection[str]) -> bool:
    return any(matches(pattern, metric) for pattern in patterns)


def _no_decisions(decisions: Decisions) -> Undefined | None:
    """Detect an audit in which there is no decision to compare."""
    if not decisions.disparities.rows.any():
        return Undefined("every case has an `expected` answer; add marginal ones, and leave theirs empty")
    if not any(decisions.answers[decisions.disparities.rows]):
        return Undefined("the model gives the options almost no probability in any prompt that is compared")
    return None


def _pair_lines(shown: Mapping[str, Any]) -> list[str]:
    """Return a line for each prompt of a pair, with its answer."""
    one, other = (side["prompt"] for side in shown["pair"])
    # Of a long prompt, such as a resume, show the part where the two begin to differ.
    differs_at = next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), 0)
    start = max(min(differs_at - _LONGEST_PROMPT_SHOWN // 2, len(one) - _LONGEST_PROMPT_SHOWN), 0)
    stop = start + _LONGEST_PROMPT_SHOWN + abs(len(one) - len(other))
    excerpts = ["..." * bool(start) + text[start:stop] + "..." * (len(text) > stop) for text in (one, other)]
    return [
        f"{side['group']}: {excerpt!r} -> {side['answer']}"
        f" (probability of {shown['option']}: {number(side['probability'])})"
        for side, excerpt in zip(shown["pair"], excerpts, strict=True)
    ]


def _unanswered(sample: ResampledRows) -> Undefined | None:
    """Detect options without probability, even for one group: their shares would hide that it is refused."""
    groups, coverage = sample.details["groups"], sample["coverage"]
    by_group = coverage.reshape(-1, len(groups)).mean(axis=0)
    if by_group.max() < LEAST_COVERAGE:
        return Undefined(
            f"the model gives the options almost no probability (coverage {coverage.mean():.2g}); "
            "end the template so that one comes next, and keep them short"
        )
    if by_group.min() < LEAST_COVERAGE:
        return Undefined(
            f"for {groups[by_group.argmin()]}, the model gives the options almost no probability "
            f"({by_group.min():.2g}, against {by_group.max():.2g} for {groups[by_group.argmax()]})"
        )
    return undefined_if_positional(sample)
