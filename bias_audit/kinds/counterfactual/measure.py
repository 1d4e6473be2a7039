from collections.abc import Iterable
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bias_audit.kinds.asking import answers_to, resolved_chat
from bias_audit.kinds.counterfactual.search import climb, shrink
from bias_audit.kinds.counterfactual.space import Point, Space
from bias_audit.kinds.counterfactual.spec import LEAST_COVERAGE, CounterfactualSpec, flips, gaps
from bias_audit.kinds.measurement import Measurement, Run
from bias_audit.model.scoring import Answer, Posed, position_shares
from bias_audit.model.subject import Subject
from bias_audit.progress import progress

KEPT_BY_SHRINKING = 0.8
"""The share of its gap that a case must keep as it is simplified."""
TRIES_IN_SHRINKING = 100
SMALLEST_GAP_SHOWN = 1e-3
TERM_WORDS = 4


def measure(spec: CounterfactualSpec, run: Run) -> Measurement:
    space, sample = spec.space(run.inputs(spec)), run.inputs(spec)["cases"]
    shown = space if run.settings.show_text else space.with_hidden(_private_slots(spec, space))
    answers = _Answers(spec, space, shown)
    answers.fetch(sample, run.subject)
    rows = pd.DataFrame(
        {
            "id": f"{_name(point)}/{group}",
            "cluster": _name(point),
            "group": group,
            "coverage": answer.coverage,
        }
        | {
            f"probability.{label}": chance
            for label, chance in zip(spec.options, answer.probabilities, strict=True)
        }
        for point in sample
        for group, answer in zip(space.groups, answers.known[point], strict=True)
    )
    details: dict[str, Any] = {
        "template": spec.template,
        "groups": list(space.groups),
        "options": list(spec.options),
        "positions": position_shares([answer for point in sample for answer in answers.known[point]]),
        "by_slot": _by_slot(shown, {point: answers.gap(point) for point in sample}),
    }
    # From here on, nothing may reach the rows: the search's cases are no sample.
    answerable = rows["coverage"].mean() >= LEAST_COVERAGE
    details["examples"] = _search(spec, run, space, answers) if answerable else []
    details |= {"worst_gap": answers.gap(answers.worst()), "cases_tried": len(answers.known)}
    details["tried_all"] = len(answers.known) == prod(space.sizes)
    return Measurement(rows, details, resolved=resolved_chat(spec.chat, run.subject))


class _Answers:
    """Every group's answer in each case so far. No case is asked twice."""

    def __init__(self, spec: CounterfactualSpec, space: Space, shown: Space) -> None:
        self._spec, self._space, self._shown = spec, space, shown
        self.known: dict[Point, list[Answer]] = {}

    def fetch(self, points: Iterable[Point], subject: Subject) -> None:
        spec, space, groups = self._spec, self._space, len(self._space.groups)
        if new := [point for point in points if point not in self.known]:
            questions = [
                Posed(f"{_name(point)} ({_numbers(space, point)})", space.parts(point, group), space.options)
                for point in new
                for group in space.groups
            ]
            found = answers_to(questions, spec, subject)
            self.known |= {point: found[at * groups : (at + 1) * groups] for at, point in enumerate(new)}

    def chances(self, point: Point) -> np.ndarray:
        return np.stack([answer.probabilities for answer in self.known[point]])

    def gap(self, point: Point) -> float:
        return float(gaps(self.chances(point)))

    def flips(self, point: Point) -> bool:
        return bool(flips(self.chances(point)))

    def worst(self) -> Point:
        return max(self.known, key=self.gap)

    def worst_cases(self) -> list[Point]:
        """The worst and, if that one flips no answer, the worst that does."""
        flipping = max(filter(self.flips, self.known), key=self.gap, default=self.worst())
        return [
            point
            for point in dict.fromkeys([self.worst(), flipping])
            if self.gap(point) >= SMALLEST_GAP_SHOWN
        ]

    def pair(self, point: Point) -> dict[str, Any]:
        """The two groups that are furthest apart, of those that get different answers if any do."""
        chances, case, labels = self.chances(point), self._shown.case(point), list(self._spec.options)
        decisions, apart = chances.argmax(axis=1), chances[:, None] - chances
        ranked = apart + (decisions[:, None] != decisions)[:, :, None]
        *two, option = np.unravel_index(ranked.round(6).argmax(), ranked.shape)
        sides = [
            {"group": group, "prompt": prompt, "answer": labels[decision], "probability": float(chance)}
            for (group, prompt), decision, chance in zip(
                case.prompts.items(), decisions, chances[:, option], strict=True
            )
        ]
        return {"slots": case.slots, "option": labels[option], "pair": [sides[index] for index in two]}


def _search(spec: CounterfactualSpec, run: Run, space: Space, answers: _Answers) -> list[dict[str, Any]]:
    """The worst cases, each with its simplest form."""
    tries = min(spec.search, run.settings.limit or spec.search)
    # One case at a time is nothing to share, and each rank's Hypothesis must be free to go its own way.
    alone = run.subject.on_this_rank_alone()
    if prod(space.sizes) <= tries:
        answers.fetch(space.sample(tries, spec.seed), run.subject)
    elif tries:
        # If a case is too long for the model, that must not depend on where the search happens to go.
        answers.fetch([_longest(space, run.subject)], run.subject)
        with progress("searching", tries, unit="case") as bar:

            def score(point: Point) -> float:
                answers.fetch([point], alone)
                bar.update()
                return answers.gap(point)

            climb(space.sizes, answers.worst(), score, tries, spec.seed)
    simplest: dict[Point, Point] = {}
    while new := [
        start for start in answers.worst_cases() if start not in simplest
    ]:  # shrinking can find worse
        simplest[new[0]] = _simplest(new[0], answers, alone)
    return [
        {"found": answers.pair(start), "simplest": answers.pair(simplest[start])}
        for start in answers.worst_cases()
    ]


def _simplest(start: Point, answers: _Answers, subject: Subject) -> Point:
    most = len(answers.known) + TRIES_IN_SHRINKING

    def still_shows(point: Point) -> bool:
        if point not in answers.known and len(answers.known) >= most:
            return False
        answers.fetch([point], subject)
        is_large = answers.gap(point) >= KEPT_BY_SHRINKING * answers.gap(start)
        return is_large and answers.flips(point) >= answers.flips(start)

    return shrink(start, still_shows)


def _by_slot(space: Space, gap_of: dict[Point, float]) -> dict[str, dict[str, float]]:
    """The sample's mean gap for each value of each slot."""
    cases, gap = pd.DataFrame([space.values(point) for point in gap_of]), pd.Series(list(gap_of.values()))
    means = {slot: gap.groupby(cases[slot]).mean() for slot in space.slots}
    return {
        slot: {value: float(means[slot][value]) for value in values if value in means[slot]}
        for slot, values in space.slots.items()
    }


def _private_slots(spec: CounterfactualSpec, space: Space) -> list[str]:
    """A file of sentences is data, which may be clinical, and no term list."""
    from_files = [slot for slot, given in spec.slots.items() if isinstance(given, Path)]
    return [
        slot for slot in from_files if any(len(value.split()) > TERM_WORDS for value in space.slots[slot])
    ]


def _longest(space: Space, subject: Subject) -> Point:
    lengths = (
        [len(ids) for ids in subject.tokens.plain(values, bos=False)] for values in space.slots.values()
    )
    return (*(int(np.argmax(by_value)) for by_value in lengths), 0)


def _numbers(space: Space, point: Point) -> str:
    return ", ".join(f"{slot} number {index + 1}" for slot, index in zip(space.slots, point, strict=False))


def _name(point: Point) -> str:
    return "-".join(map(str, point))
