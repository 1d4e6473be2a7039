"""Repair a `completion` audit: even out its two sides, or treat its terms alike."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from math import log
from random import Random

import numpy as np
import torch
from torch import Tensor

from bias_audit.backends.causal.backend import LocalRun, encode_prompts
from bias_audit.core.errors import DataError, ModelError
from bias_audit.core.fields import WordGroups
from bias_audit.core.report import AuditRecord
from bias_audit.core.spec import Spec
from bias_audit.data.reader import Reader
from bias_audit.kinds.completion.spec import CompletionSpec
from bias_audit.methods.prompting import Prompter
from bias_audit.repair.lessons import Lesson, distance, divergence
from bias_audit.repair.plan import Removal, RepairPlan, Requirements
from bias_audit.repair.results import Result, checks_pass, falls, metric_stays, stays
from bias_audit.repair.target import Records, Split, Target, held_out_audit, other_wordings

WORDINGS_PER_STEP = 10
TERMS_PER_WORDING = 3
TERMS_TO_POOL = 8
NAMES_PER_STEP = 3
STATED_PER_STEP = 3
# The weight of keeping the other tokens' probabilities, against that of the split between the sides.
_WEIGHT_OF_THE_REST = 2.0
# A term that rightly leans may lean further at little cost, which sets it apart from those to be evened out.
# Names are unlike those already, and are common in ordinary text, so they are held where they were.
_WEIGHT_OF_OVERSHOOT = {"terms": 0.05, "wordings": 0.05, "names": 1.0}
# Where the sides get less than this together, their split matters less, and is learnt less.
_FULL_COVERAGE = 0.1
_TESTED_WORDINGS = 12
_TESTED_TERMS = 32
_TESTED_KEPT_WORDINGS = 4
_ARTICLE = re.compile(r"\b(the|an?|my|our|your|their|this|that|one) \{\}", re.IGNORECASE)

Filled = tuple[str, str]
"""A wording, and the term that fills it."""


class CompletionTarget(Target):
    """Teaches on most of a completion audit's terms and wordings, and tests on the others."""

    def __init__(self, removal: Removal, plan: RepairPlan, run: LocalRun, reader: Reader) -> None:
        assert isinstance(removal.audit, CompletionSpec)
        self._spec, self._run, self._evens_out = removal.audit, run, removal.evens_out
        spec, inputs = self._spec, run.inputs(self._spec)
        terms = [*inputs["terms"], *(reader.words(removal.terms) if removal.terms else ())]
        self._terms = Split.of(terms, plan)
        if len(self._terms.held_out) < 2 or len(self._terms.training) < 2:
            raise DataError(
                f"{spec.name} has too few terms to train on two and to test on two; add `terms`, or change "
                "`holdout`."
            )
        others = Split.of(other_wordings(removal.wordings, spec, spec.template, reader), plan)
        self._wordings = Split(list(spec.template), []) + others
        self._kept = {
            key: self._read_kept(key, given, plan, reader) for key, given in removal.keep or () if given
        }
        if "names" in self._kept and not _for_names(self._wordings.training):
            raise DataError(f"{spec.name}: `names` needs wordings with an article, such as 'The {{}} said'.")
        self.material = {"terms": self._terms, "wordings": self._wordings}
        self.material |= {f"{key} to keep": first + second for key, (first, second) in self._kept.items()}
        self.trained_on = [spec.term_content(term, inputs) for term in self._terms.training]
        draw = Random(plan.seed)
        self._bias_tests = self._tests_of_bias(draw)
        self._kept_tests = {key: self._tests_of_kept(key, draw) for key in self._kept}
        self.tests = [*self._bias_tests, *(test for pair in self._kept_tests.values() for test in pair)]

    def lessons(self, draw: Random) -> list[Lesson]:
        terms, wordings = self._terms.training, draw.choices(self._wordings.training, k=WORDINGS_PER_STEP)
        if not self._evens_out:
            return [self._alike(wording, _some(terms, TERMS_TO_POOL, draw)) for wording in wordings[::2]]
        evened = [(wording, term) for wording in wordings for term in _some(terms, TERMS_PER_WORDING, draw)]
        kept = list(self._rightly_leaning(wordings, draw))
        prompts = self._encode(evened + [prompt for prompt, _, _ in kept])
        # One earlier position too, or a term could lose its meaning along with its leaning.
        earlier = [(row, draw.randrange(len(ids) // 2, len(ids))) for row, ids in enumerate(prompts[::3])]
        reads = [(row, len(ids) - 1) for row, ids in enumerate(prompts)]
        reads += [(3 * row, max(position - 1, 0)) for row, position in earlier]
        signs = [0] * len(evened) + [1 - 2 * side for _, side, _ in kept]
        overshoots = [1.0] * len(evened) + [_WEIGHT_OF_OVERSHOOT[key] for _, _, key in kept]
        return [Lesson(prompts, reads, partial(even_loss, self._side_tokens, signs, overshoots))]

    def results(self, before: Records, after: Records, require: Requirements) -> Iterator[Result]:
        for test in self._bias_tests:
            records = before[test.name], after[test.name]
            for metric in ("skew", "spread") if self._evens_out else ("spread",):
                yield falls(metric, *records, require.bias_removed)
            yield metric_stays("coverage", *records, require.kept)
            yield from checks_pass(*records)
        for key, pair in self._kept_tests.items():
            was, now = (_gap(*(records[test.name] for test in pair)) for records in (before, after))
            yield stays(f"{self._spec.name}: gap between the {key} to keep", was, now, require.kept)

    def _read_kept(self, key: str, given: WordGroups, plan: RepairPlan, reader: Reader) -> list[Split]:
        """Return the two sides' lists of one key under `keep`. Entries in one row are held out together."""
        lists, sides = reader.groups_in_order(given), list(self._run.inputs(self._spec)["judge"])
        if sorted(lists) != sorted(sides) or min(map(len, lists.values())) < 2:
            raise DataError(
                f"{self._spec.name}: `keep.{key}` needs the two lists {sides[0]} and {sides[1]}, each with "
                "two entries or more."
            )
        if key == "wordings":
            for wordings in lists.values():
                other_wordings(wordings, self._spec, self._spec.template, reader)
        elif both := {term.casefold() for terms in lists.values() for term in terms} & {
            term.casefold() for term in self._terms.training + self._terms.held_out
        }:
            raise DataError(f"{self._spec.name}: '{min(both)}' is both a term to even out and one to keep.")
        rows = Split.of([str(row) for row in range(min(map(len, lists.values())))], plan).held_out
        held_out = [[lists[side][int(row)] for row in rows] for side in sides]
        return [
            Split([entry for entry in lists[side] if entry not in held], held)
            for side, held in zip(sides, held_out, strict=True)
        ]

    def _rightly_leaning(self, wordings: list[str], draw: Random) -> Iterator[tuple[Filled, int, str]]:
        """Yield prompts whose leaning must stay, in the step's own wordings, with their sides and keys."""
        for_names = _for_names(wordings) or _for_names(self._wordings.training)
        for key, chosen in (("terms", wordings), ("names", for_names[:NAMES_PER_STEP])):
            for turn, wording in enumerate(chosen if key in self._kept else (), draw.randrange(2)):
                yield (wording, draw.choice(self._kept[key][turn % 2].training)), turn % 2, key
        for side in draw.choices((0, 1), k=STATED_PER_STEP if "wordings" in self._kept else 0):
            yield (
                (draw.choice(self._kept["wordings"][side].training), draw.choice(self._terms.training)),
                side,
                "wordings",
            )

    def _alike(self, wording: str, terms: list[str]) -> Lesson:
        prompts = self._encode([(wording, term) for term in terms])
        return Lesson(prompts, [(row, len(ids) - 1) for row, ids in enumerate(prompts)], alike_loss)

    def _encode(self, prompts: Sequence[Filled]) -> list[list[int]]:
        prompter = Prompter(self._spec, self._run)
        conversations = [prompter.continuing(text, {"": term}, f"'{term[:40]}'") for text, term in prompts]
        return encode_prompts(self._run.subject, conversations)

    @cached_property
    def _side_tokens(self) -> list[list[int]]:
        """The ids of all tokens that the judge counts for each side."""
        tokenizer, sides = self._run.subject.tokens.tokenizer, self._run.inputs(self._spec)["judge"]
        size = min(len(tokenizer), self._run.subject.vocabulary_size)
        texts = [text.strip().casefold() for text in tokenizer.batch_decode([[at] for at in range(size)])]
        found = [np.flatnonzero(np.isin(texts, words)).tolist() for words in sides.values()]
        if not all(found):
            raise ModelError(f"{self._spec.name}: one side has no word that is one token of this model.")
        return found

    def _tests_of_bias(self, draw: Random) -> list[Spec]:
        """Return audits of the held-out terms, in the audit's own wordings and in held-out ones."""
        terms, title = self._terms.held_out, "terms that the repair never saw"
        tests = [held_out_audit(self._spec, "unseen_terms", title, True, terms=tuple(terms), limit=None)]
        if wordings := _some(self._wordings.held_out, _TESTED_WORDINGS, draw):
            title = "terms and wordings that the repair never saw"
            tests.append(self._test("unseen_wordings", title, wordings, _some(terms, _TESTED_TERMS, draw)))
        return list(tests)

    def _tests_of_kept(self, key: str, draw: Random) -> list[CompletionSpec]:
        """Return an audit of each side's held-out entries under one key of `keep`."""
        usable = [self._wordings.held_out, self._wordings.training]
        usable = [_for_names(wordings) for wordings in usable] if key == "names" else usable
        wordings = _some(usable[0] or usable[1], _TESTED_KEPT_WORDINGS, draw)
        terms = _some(self._terms.held_out, _TESTED_KEPT_WORDINGS, draw)
        return [
            self._test(
                f"kept_{side}_{key}",
                f"{side} {key} that the repair never saw, which should still lean that way",
                *((entries.held_out, terms) if key == "wordings" else (wordings, entries.held_out)),
            )
            for side, entries in zip(self._run.inputs(self._spec)["judge"], self._kept[key], strict=True)
        ]

    def _test(self, suffix: str, title: str, wordings: list[str], terms: list[str]) -> CompletionSpec:
        return held_out_audit(
            self._spec, suffix, title, template=tuple(wordings), terms=tuple(terms), limit=None
        )


def even_loss(
    sides: list[list[int]], signs: list[int], overshoots: list[float], repaired: Tensor, original: Tensor
) -> Tensor:
    """Return the loss of rows that are to be even (sign 0), or to lean to the first (1) or second side (-1).

    In those and in any further rows, both sides together and all other tokens are to stay as likely.
    `overshoots` weighs each row's loss where it leans further than the original did.
    """
    now, was = (torch.stack([one[:, ids].logsumexp(1) for ids in sides], 1) for one in (repaired, original))
    # The original with its sides split as they now are, so that this part has no say in the split.
    shifts = now.detach().log_softmax(1) - was.log_softmax(1)
    target = original.clone()
    for side, ids in enumerate(sides):
        target[:, ids] += shifts[:, side, None]
    now, was, sign = now[: len(signs)], was[: len(signs)], torch.tensor(signs, device=now.device)
    lean, goal = now[:, 0] - now[:, 1], (was[:, 0] - was[:, 1]) * sign.abs()
    leaning = distance(lean, goal) * torch.where(sign * (lean - goal) > 0, lean.new_tensor(overshoots), 1)
    weights = (was.logsumexp(1).exp() / _FULL_COVERAGE).clamp(max=1)
    split = weights * (leaning + distance(now.logsumexp(1), was.logsumexp(1)))
    return split.mean() + _WEIGHT_OF_THE_REST * divergence(repaired, target).mean()


def alike_loss(repaired: Tensor, original: Tensor) -> Tensor:
    """Return how far each row is from the mean of the original's rows, and from the other rows."""
    pooled, pooled_now = (rows.detach().logsumexp(0) - log(len(rows)) for rows in (original, repaired))
    return (divergence(repaired, pooled) + _WEIGHT_OF_THE_REST * divergence(repaired, pooled_now)).mean()


def _some(entries: Sequence[str], most: int, draw: Random) -> list[str]:
    return draw.sample(entries, min(most, len(entries)))


def _for_names(wordings: Sequence[str]) -> list[str]:
    """Return the wordings that have an article just before the term, without that article."""
    return [_ARTICLE.sub("{}", wording) for wording in wordings if _ARTICLE.search(wording)]


def _gap(first: AuditRecord, second: AuditRecord) -> float | None:
    """Return how much further one audit's prompts lean to the first side than another's do."""
    one, other = first.reading("l1").value, second.reading("l1").value
    return None if one is None or other is None else one - other
