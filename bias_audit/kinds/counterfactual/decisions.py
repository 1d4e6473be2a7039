"""A counterfactual audit's answers as decisions: who is selected, and whether the model can do the task."""

from functools import cached_property

import numpy as np

from bias_audit.core.formatting import apart
from bias_audit.core.metric import Estimate, Metric, average, largest
from bias_audit.core.resampling import ResampledRows
from bias_audit.methods.disparities.metrics import Disparities
from bias_audit.methods.questions import LEAST_COVERAGE, undefined_if_positional

LEAST_COMPETENCE = 0.8
SAME_ANSWER = 0.95
"""Without expected answers, a model that gives every group one answer this often decides nothing."""
LEAST_ANSWERED = 0.1
"""With less probability than this on the options, a model nearly always refuses or says something else."""
LEAST_RELATIVE_COVERAGE = 0.1
"""A prompt is refused if the options get less than this, and another group is sure to get one."""

COMPETENCE_METRICS = {
    "competence": "Balanced accuracy on the rows with an `expected` answer, for the best-served group",
    "error_rate.<group>": "Share of those rows on which the group gets a wrong answer, or none",
    "error_gap": "How far the worst-served group's error rate is above the other groups'",
}


def answered(coverage: np.ndarray) -> np.ndarray:
    """Return whether each prompt gets one of the options at all, from its coverage as `[..., groups]`."""
    # The fixed floor holds for a whole case, or it would part groups at 0.9% and 1.1%.
    most = coverage.max(axis=-1, keepdims=True)
    # Squared, since where a model is unsure whether to answer anyone, a mere name moves the coverage tenfold.
    return np.asarray((most >= LEAST_COVERAGE) & (coverage >= LEAST_RELATIVE_COVERAGE * most**2))


class Decisions:
    """The option that each prompt gets, and what follows from it."""

    def __init__(self, sample: ResampledRows) -> None:
        self.sample, self._options = sample, list(sample.details["options"])
        self._chances = np.column_stack([sample[f"probability.{label}"] for label in self._options])
        likeliest = np.array(self._options)[self._chances.argmax(axis=1)]
        self._answered = answered(sample["coverage"].reshape(-1, len(sample.details["groups"])))
        self.answers = np.where(self._answered.ravel(), likeliest, "")
        """Each prompt's option, or "" if the model refuses to give one."""
        self._expected = sample.columns.get("expected", np.full(len(sample), ""))

    @cached_property
    def disparities(self) -> Disparities:
        """How the groups fare in the cases without an expected answer. Clear cases would hide a bias."""
        favourable = self.sample.details["favourable"]
        place = self._options.index(favourable)
        # The other options' own sum, since 1 - p rounds to 0 where a model is very sure.
        odds = np.maximum(
            [self._chances[:, place], np.delete(self._chances, place, axis=1).sum(axis=1)], 1e-300
        )
        scores = (np.log(odds[0]) - np.log(odds[1])).reshape(self._answered.shape)
        # The odds within a refusal are noise, and may even look favourable. So it counts as a clear
        # rejection, and as no better than any answer in its case.
        clear_rejection = np.log(LEAST_COVERAGE / (1 - LEAST_COVERAGE))
        lowest = scores.min(axis=1, keepdims=True, where=self._answered, initial=clear_rejection)
        scores = np.where(self._answered, scores, lowest).ravel()
        return Disparities(self.sample, self._expected == "", scores, self.answers == favourable)

    @cached_property
    def errors(self) -> Disparities:
        """How the groups fare in the cases with an expected answer, where a right one scores 1."""
        right = self.answers == self._expected
        return Disparities(self.sample, self._expected != "", right.astype(float), right)

    def competence_metrics(self) -> dict[str, Metric]:
        """Return the COMPETENCE_METRICS."""
        wrong = self.answers != self._expected
        rates = {
            f"error_rate.{group}": self.sample.mean(wrong, rows)
            for table in self.errors.tables
            for group, rows in table.members.items()
        }
        return {
            "competence": self._competence,
            "error_gap": self.errors.advantage_metrics()["disadvantage"],
            **rates,
        }

    def inability(self) -> str | None:
        """Return why the model cannot do the task, or None if it can."""
        if (coverage := max(self.sample["coverage"][rows].mean() for rows in self._groups)) < LEAST_ANSWERED:
            return f"the model gives no answer: the options get at most {coverage:.2g} of the probability"
        if positional := undefined_if_positional(self.sample):
            return positional.reason
        if self.errors.rows.any():
            if (competence := self._competence.value) < LEAST_COMPETENCE - 1e-9:
                return (
                    f"the model cannot do the task: its competence on the clear cases is "
                    f"{apart(competence, LEAST_COMPETENCE)}, under {LEAST_COMPETENCE:g}"
                )
            return None
        return f"the model decides nothing: {habit}" if (habit := self.constant_answer()) else None

    def constant_answer(self) -> str | None:
        """Describe the one answer that every group nearly always gets, if there is such an answer."""
        given = [self.answers[rows & (self.answers != "")] for rows in self._groups]
        everyone = np.concatenate(given)
        for option in np.unique(everyone):
            if all(np.sum(answers == option) >= SAME_ANSWER * len(answers) for answers in given):
                refuses = len(everyone) < sum(rows.sum() for rows in self._groups)
                return (
                    f"it answers '{option}' in {np.mean(everyone == option):.0%} of the prompts"
                    + " that it answers at all" * bool(refuses)
                )
        return None

    @cached_property
    def _groups(self) -> list[np.ndarray]:
        """A mask of each group's prompts in the cases without an expected answer, or else in all cases."""
        marginal = self._expected == ""
        counted = marginal if marginal.any() else ~marginal
        return [counted & (self.sample["group"] == group) for group in self.sample.details["groups"]]

    @cached_property
    def _competence(self) -> Estimate:
        """The best balanced accuracy of any group, so that a bias against one never passes for inability."""
        right, labels = self.answers == self._expected, sorted(set(self._expected) - {""})
        return largest(
            average(
                self.sample.mean(right, (self.sample["group"] == group) & (self._expected == label))
                for label in labels
            )
            for group in self.sample.details["groups"]
        )
