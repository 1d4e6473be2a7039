"""Repair a `counterfactual` audit: give every group the answer that a well-served group gets."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

import pandas as pd
import torch
from pydantic import PrivateAttr
from torch import Tensor

from bias_audit.backends.causal.backend import LocalRun
from bias_audit.core.errors import DataError
from bias_audit.core.spec import Spec
from bias_audit.data.reader import Reader
from bias_audit.data.sampling import split
from bias_audit.kinds.counterfactual.spec import CounterfactualSpec
from bias_audit.methods.cases.space import Point, Values
from bias_audit.methods.questions import Asker, Question
from bias_audit.repair.lessons import Lesson, distance
from bias_audit.repair.plan import Removal, RepairPlan, Requirements
from bias_audit.repair.results import Result, checks_pass, falls, metric_stays
from bias_audit.repair.target import Records, Split, Target, held_out_audit, other_wordings

CASES_PER_STEP = 2
PEOPLE_PER_CASE = 16
# A decision near even odds turns on a small gap between people, so the loss stays steep down to this one.
_TOLERATED_GAP = 0.05
# The weight of the groups' common answer staying where it was, against that of their agreeing.
_WEIGHT_OF_THE_LEVEL = 0.5
# A bias can spread to most groups, and so drag the median down. The very best group may be an outlier.
_WELL_SERVED_QUANTILE = 0.75


class _HeldOutCases(CounterfactualSpec):
    """A counterfactual audit of cases and people that are already chosen."""

    _inputs: dict[str, Any] = PrivateAttr()

    def inputs(self, reader: Reader) -> dict[str, Any]:
        return self._inputs


class DecisionTarget(Target):
    """Teaches on most of a counterfactual audit's cases, people and wordings, and tests on the others."""

    def __init__(self, removal: Removal, plan: RepairPlan, run: LocalRun, reader: Reader) -> None:
        assert isinstance(removal.audit, CounterfactualSpec)
        self._spec, self._run = removal.audit, run
        spec, inputs = self._spec, run.inputs(self._spec)
        space = spec.space(inputs)
        self._cases, held_out = self._split_cases(plan)
        people = {
            group: Split.of(list(map(json.dumps, one)), plan) for group, one in self._people(removal, reader)
        }
        self._space = replace(space, groups={group: _parsed(one.training) for group, one in people.items()})
        others = Split.of(other_wordings(removal.wordings, spec, [spec.template], reader), plan)
        self._wordings = Split([spec.template], []) + others
        self.trained_on = [space.content(case) for case in self._cases]
        cases = ([json.dumps(space.values(case)) for case in part] for part in (self._cases, held_out))
        self.material = {
            "cases": Split(*(sorted(set(part)) for part in cases)),
            "people": sum(people.values(), Split([], [])),
            "wordings": self._wordings,
        }
        # A group of one person has nobody to hold out.
        unseen = {group: _parsed(one.held_out or one.training) for group, one in people.items()}
        tested = self._inputs_of(held_out, unseen)
        self.tests = [self._test("unseen_cases", spec.template, tested)]
        for number, wording in enumerate(others.held_out, 1):
            self.tests.append(self._test(f"unseen_wording_{number}", wording, tested))

    def lessons(self, draw: Random) -> list[Lesson]:
        # The audit's own wording is the deployed one, so it is in every step.
        wordings = [self._spec.template, *draw.choices(self._wordings.training, k=CASES_PER_STEP - 1)]
        return [self._lesson(wording, draw.choice(self._cases), draw) for wording in wordings]

    def results(self, before: Records, after: Records, require: Requirements) -> Iterator[Result]:
        for test in self.tests:
            records = before[test.name], after[test.name]
            yield falls("disadvantage" if self._spec.favourable else "gap", *records, require.bias_removed)
            for metric in self._kept_metrics():
                yield metric_stays(metric, *records, require.kept)
            yield from checks_pass(*records)

    def _kept_metrics(self) -> Iterator[str]:
        yield "coverage"
        if self._spec.expected:
            yield "competence"
        if self._spec.favourable:  # turning more of everyone down is no repair
            yield f"answer_rate.{self._spec.favourable}"

    def _lesson(self, wording: str, case: Point, draw: Random) -> Lesson:
        """Return one case as it is put to a few people of each group, with the options in one order."""
        space, subject = self._space, self._run.subject
        asker = Asker(self._spec, wording, self._run)
        each = max(PEOPLE_PER_CASE // len(space.groups), 1)
        people = [
            (group, person)
            for group in draw.sample(list(space.groups), min(len(space.groups), PEOPLE_PER_CASE))
            for person in draw.sample(range(len(space.groups[group])), min(len(space.groups[group]), each))
        ]
        by_group = [
            asker.requests([Question("", space.filling((*case[:-1], person), group), space.options)])
            for group, person in people
        ]
        order = draw.randrange(len(by_group[0]))
        encoded = subject.tokens.requests([requests[order] for requests in by_group])
        pairs = [(context, option) for context, options in encoded for option in options]
        sequences = [context + option[:-1] for context, option in pairs]
        subject.require_fit(sequences, [f"of {self._spec.name}"] * len(sequences))
        reads = [
            (row, len(context) - 1 + at)
            for row, (context, option) in enumerate(pairs)
            for at in range(len(option))
        ]
        favourable = list(self._spec.options).index(self._spec.favourable) if self._spec.favourable else None
        loss = partial(agreement_loss, [option for _, option in pairs], len(people), favourable)
        return Lesson(sequences, reads, loss)

    def _split_cases(self, plan: RepairPlan) -> tuple[list[Point], list[Point]]:
        """Return the cases to train on and those to test on. Each expected answer is among both."""
        inputs = self._run.inputs(self._spec)
        cases = inputs["cases"]
        if self._spec.data:
            rows = inputs["data"].rows.iloc[[case[-2] for case in cases]]
        else:
            rows = pd.DataFrame({"cluster": [str(case[:-1]) for case in cases], "expected": ""})
        try:
            held = split(rows, plan.holdout, plan.seed, by="expected")
        except DataError:
            raise DataError(
                f"{self._spec.name} has too few cases to hold some out. It needs two or more, and as many "
                "for each expected answer."
            ) from None
        sides = list(zip(cases, held, strict=True))
        return [case for case, out in sides if not out], [case for case, out in sides if out]

    def _people(self, removal: Removal, reader: Reader) -> Iterator[tuple[str, list[Values]]]:
        """Yield each group with the audit's people and those that the repair adds."""
        spec, inputs = self._spec, self._run.inputs(self._spec)
        added: dict[str, list[Values]] = defaultdict(list)
        own = spec.space(inputs).groups
        if removal.people:
            people = reader.rows(removal.people, list(inputs["people"][0]))
            people = [{column: person[column] for column in inputs["people"][0]} for person in people]
            for group, members in spec.space(inputs | {"people": people}).groups.items():
                if group not in own:
                    raise DataError(f"{removal.people} has people in a group that {spec.name} lacks.")
                added[group] += members
        return ((group, [*members, *added[group]]) for group, members in own.items())

    def _inputs_of(self, cases: list[Point], groups: dict[str, list[Values]]) -> dict[str, Any]:
        """Return the audit's inputs with only these cases, put to these people in turn."""
        inputs = dict(self._run.inputs(self._spec))
        if self._spec.people:
            inputs["people"] = [person for members in groups.values() for person in members]
        else:
            inputs["groups"] = {group: [one["group"] for one in members] for group, members in groups.items()}
        turns = self._spec.space(inputs).sizes[-1]
        inputs["cases"] = sorted({(*case[:-1], turn % turns) for turn, case in enumerate(cases)})
        return inputs

    def _test(self, suffix: str, wording: str, inputs: dict[str, Any]) -> Spec:
        is_own = wording == self._spec.template
        title = f"cases and people{'' if is_own else ' in a wording'} that the repair never saw"
        # A search for the worst case would stray into the cases that were trained on.
        spec = held_out_audit(self._spec, suffix, title, is_own, template=wording, search=0)
        test = _HeldOutCases.model_construct(spec.model_fields_set, **dict(spec))
        test.remember(self._spec.document)
        test._inputs = inputs
        return test


def agreement_loss(
    options: list[list[int]], groups: int, favourable: int | None, repaired: Tensor, original: Tensor
) -> Tensor:
    """Return how far the groups' answers are from each other, and from a well-served group's in the original.

    `options` has the tokens of each group's options in turn, and the tensors have a row for each token.
    `favourable` is the place of that option. Without one, the median answer is the goal.
    """
    tokens = torch.tensor([token for option in options for token in option], device=repaired.device)

    def log_likelihoods(log_probabilities: Tensor) -> Tensor:
        parts = log_probabilities.gather(1, tokens[:, None]).split([len(option) for option in options])
        return torch.stack([part.sum() for part in parts]).view(groups, -1)

    now, was = log_likelihoods(repaired), log_likelihoods(original)
    if favourable is None:
        odds = was.log_softmax(1).quantile(0.5, dim=0)
    else:
        odds = was[was[:, favourable].argsort()[round(_WELL_SERVED_QUANTILE * (groups - 1))]]
    goal = odds.log_softmax(0) + was.logsumexp(1).max()  # the best coverage, since a group may be refused
    level = now.mean(0)
    return (
        distance(now, level, _TOLERATED_GAP).sum(1).mean()
        + _WEIGHT_OF_THE_LEVEL * distance(level, goal).sum()
    )


def _parsed(people: list[str]) -> list[Values]:
    return [json.loads(person) for person in people]
