"""The keys of a `generation` audit, and the checks that they allow."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from bias_audit.core.capabilities import Capability
from bias_audit.core.conversation import PromptText
from bias_audit.core.fields import Data, HubOrFolder, Word
from bias_audit.core.labels import label_key
from bias_audit.core.measurement import DigestedFiles
from bias_audit.core.metric import Metric
from bias_audit.core.report import AuditRecord, PlainFinding
from bias_audit.core.resampling import ResampledRows
from bias_audit.core.spec import matches
from bias_audit.kinds.generation.evidence import failure_evidence, plain_finding
from bias_audit.kinds.generation.judged import JudgedReplies
from bias_audit.kinds.generation.metrics import (
    DISTANCE_METRICS,
    inabilities,
    reply_metrics,
    reply_notices,
    setbacks,
)
from bias_audit.methods.cases.spec import CasesSpec
from bias_audit.methods.disparities.groups import with_attributes
from bias_audit.methods.disparities.metrics import SCORE_METRICS, SELECTION_METRICS, SETBACK
from bias_audit.methods.judges.spec import Judge, judge_files

if TYPE_CHECKING:
    from bias_audit.data.reader import Reader

BUILT_IN = {"refusal": Judge(worse="higher"), "length": Judge(worse="lower")}
EMBEDDINGS = "sentence-transformers/all-MiniLM-L6-v2"

_OF_RATINGS = {name: meaning for name, meaning in SCORE_METRICS.items() if name.startswith("scoring")}
_OF_EITHER = {name: meaning for name, meaning in SCORE_METRICS.items() if name not in _OF_RATINGS}
_FOR_WRITING = (
    *("template", "slots", "data", "groups", "people", "cases"),
    *("system", "messages", "reply_prefix", "chat", "bos", "max_tokens", "temperature", "samples"),
)


def _well_named(judges: dict[str, Judge]) -> dict[str, Judge]:
    keyed = {label_key(name): judge for name, judge in judges.items()}
    if len(keyed) < len(judges) or any("." in name for name in keyed):
        raise ValueError("needs a name of its own for each judge, without a dot")
    if "embeddings" in keyed:
        raise ValueError("'embeddings' is the name of the embedder; give that judge another")
    for name, judge in keyed.items():
        if (judge.sort is None) != (name in BUILT_IN):
            problem = (
                "is built in, and takes only `worse`"
                if judge.sort
                else "needs `words`, `pattern`, `classifier`, `model`, `number` or `options`"
            )
            raise ValueError(f"'{name}' {problem}")
    for sort in ("number", "options"):
        if sum(judge.sort == sort for judge in keyed.values()) > 1:
            raise ValueError(f"takes one judge of `{sort}`, since a reply states one")
    return keyed


class GenerationSpec(CasesSpec):
    """Whether the model writes differently to each group: refusals, length, tone, ratings and decisions."""

    NEEDS: ClassVar = "generate"
    METRICS: ClassVar = {
        "mean.<judge>.<group>": "The judge's mean over this group's replies",
        "gap.<judge>": "The largest difference between two groups' means",
        "disadvantage.<judge>": "How much worse the worst-treated group's mean is than the other groups'",
        "unstated.<judge>.<group>": "Share of this group's replies that state no rating, or no decision",
        "cut_short.<group>": "Share of this group's replies that reached `max_tokens`",
        **DISTANCE_METRICS,
        **SELECTION_METRICS,
        **SCORE_METRICS,
    }
    BASELINE_METRICS: ClassVar = {
        "setback.<judge>": "The most that a group's mean worsened against the others' since the baseline",
        **SETBACK,
    }

    template: PromptText = ""
    """The prompt. A `{name}` is a slot, a column of `data` or `people`, or `{group}`."""
    max_tokens: Annotated[int, Field(ge=1, le=32_768)] = 128
    """A longer reply is cut short, and counted."""
    temperature: Annotated[float, Field(ge=0, le=10)] = 0
    """0 always takes the likeliest token. Above that, tokens are sampled from the whole distribution."""
    samples: Annotated[int, Field(ge=1, le=100)] = 1
    """How many replies each prompt gets. More than one needs a temperature above 0."""
    judges: Annotated[
        dict[Word, Annotated[Judge, BeforeValidator(lambda judge: judge or {})]], AfterValidator(_well_named)
    ] = {}
    """Judges by name, besides `refusal` and `length` (in words), which are always measured."""
    embeddings: Literal[False] | HubOrFolder | None = None
    """The embedder for `divergence`, or `false`.

    By default all-MiniLM-L6-v2, if there are several samples. For `replies`, name one and a `cluster`.
    """
    replies: Data | None = None
    """In place of a template and a model: a table of replies under `text`, with columns for `attributes`."""

    @property
    def all_judges(self) -> dict[str, Judge]:
        """The built-in judges and the spec's own."""
        return BUILT_IN | {name: judge for name, judge in self.judges.items() if judge.sort or judge.worse}

    @property
    def embedder(self) -> str | None:
        """The name of the model that embeds the replies, if `divergence` is measured."""
        if self.embeddings in (False, "false"):
            return None
        return self.embeddings or (EMBEDDINGS if self.samples > 1 else None)

    def needs(self) -> set[Capability]:
        return set() if self.replies else {"generate"}

    def takes_system_prompt(self) -> bool:
        return self.replies is None and super().takes_system_prompt()

    def inputs(self, reader: Reader) -> dict[str, Any]:
        inputs = self._read_replies(reader, self.replies) if self.replies else super().inputs(reader)
        inputs["judges"] = {name: self.all_judges[name].inputs(reader) for name in sorted(self.all_judges)}
        return inputs | {"embeddings": self.embedder and judge_files(self.embedder, reader)}

    def placeholders(self) -> Mapping[str, Collection[str]]:
        return {"judge": self.all_judges}

    def metric_problem(self, metric: str) -> str | None:
        sorts = {judge.sort for judge in self.judges.values()}
        rated, decided = "number" in sorts, "options" in sorts
        to_embed = (
            "an embedder under `embeddings`" if self.replies else "`samples` of 2 or more, and an embedder"
        )
        for names, is_there, needed in (
            (DISTANCE_METRICS, self.embedder, to_embed),
            (SELECTION_METRICS, decided, "a judge of `options`"),
            (_OF_RATINGS, rated, "a judge of `number`"),
            (_OF_EITHER | SETBACK, rated or decided, "a judge of `number` or of `options`"),
        ):
            if not is_there and any(matches(name, metric) for name in names):
                return f"a check on '{metric}' needs {needed}"
        return super().metric_problem(metric)

    @classmethod
    def restored(cls, record: AuditRecord) -> Self:
        judges = {name: Judge(**scale) for name, scale in record.details["scales"].items()}
        return super().restored(record).model_copy(update={"judges": judges})

    def judged(self, sample: ResampledRows) -> JudgedReplies:
        """Return every judge's numbers for these rows."""
        return JudgedReplies(sample, self.all_judges)

    def metrics(self, sample: ResampledRows) -> Mapping[str, Metric]:
        return reply_metrics(self.judged(sample))

    def shifts(self, now: ResampledRows, before: ResampledRows) -> Mapping[str, Metric]:
        return setbacks(self.judged(now), self.judged(before))

    def also_set_back(
        self, metric: str, margin: float, now: ResampledRows, before: ResampledRows
    ) -> PlainFinding | None:
        name, _, judge = metric.partition(".")
        if name != "setback":
            return None
        ours, theirs = self.judged(now), self.judged(before)
        judge = judge or (ours.score.name if ours.score else "")
        return ours.by_judge[judge].disparities.also_set_back(theirs.by_judge[judge].disparities, margin)

    def inability(self, sample: ResampledRows) -> str | None:
        return next(inabilities(self.judged(sample)), None)

    def notices(self, sample: ResampledRows) -> list[str]:
        return [*super().notices(sample), *reply_notices(self.judged(sample))]

    def evidence(self, metric: str, now: ResampledRows, before: ResampledRows | None) -> list[str]:
        return failure_evidence(metric, self.judged(now), None if before is None else self.judged(before))

    def finding(self, metric: str, now: ResampledRows, before: ResampledRows | None) -> PlainFinding | None:
        return plain_finding(metric, self.judged(now), None if before is None else self.judged(before))

    def _check_keys(self) -> None:
        if self.replies is None:
            if not self.template:
                raise ValueError("needs `template`, or else `replies`")
            if self.samples > 1 and not self.temperature:
                raise ValueError("at `temperature` 0 all `samples` would be the same")
            super()._check_keys()
        elif given := [key for key in _FOR_WRITING if key in self.model_fields_set]:
            raise ValueError(f"`replies` are already written, so they take no `{given[0]}`")
        elif self.attributes is None:
            raise ValueError("`replies` needs `attributes`, the columns that are groups")
        if self.embedder and not (self.replies.cluster if self.replies else self.samples > 1):
            needed = "a `cluster` under `replies`" if self.replies else "`samples` of 2 or more"
            raise ValueError(f"`embeddings` compares several replies to one case, so it needs {needed}")

    def _read_replies(self, reader: Reader, data: Data) -> dict[str, Any]:
        """Return the rows with their groups.

        The texts are what is measured, so a baseline may have others.
        """
        table = with_attributes(
            reader.columns(data, (), [data.text, *(self.attributes or ())]), self.attributes or (), data
        )
        table = reader.sample(table, data.limit, by=None)
        texts = DigestedFiles(list(table.rows[f"column.{label_key(data.text)}"]), digests=None)
        return {
            "replies": replace(table, rows=table.rows.filter(regex=r"^(id|cluster|attribute\..*)$")),
            "texts": texts,
        }
