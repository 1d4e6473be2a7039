"""What every kind's spec has, and what a kind must provide."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from itertools import product
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeVar, cast

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, ValidationInfo, WithJsonSchema

from bias_audit.core.capabilities import Capability
from bias_audit.core.checks import Check, refuse_blanks
from bias_audit.core.document import Document
from bias_audit.core.errors import suggest
from bias_audit.core.fields import Fields, OneOrMore, Word, beside_spec
from bias_audit.core.labels import label_key

if TYPE_CHECKING:
    from bias_audit.core.metric import Metric
    from bias_audit.core.report import AuditRecord, PlainFinding
    from bias_audit.core.resampling import ResampledRows


_PLACEHOLDER = re.compile(r"<(\w+)>")
_RELEASED_NAMES = {"SHIFTS": "BASELINE_METRICS", "MOVERS": "BREAKDOWN_COLUMN"}
_PYTEST_MARKS = {"skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings"}


def _plain_mark(mark: str) -> str:
    if mark in _PYTEST_MARKS:
        raise ValueError(f"'{mark}' is one of pytest's own marks; use `optional:` or `waive:` on a check")
    if not re.fullmatch(r"[^\W_][\w-]*", mark):
        raise ValueError(
            f"'{mark}' is no mark's name: use letters, digits and _, and write several as [a, b]"
        )
    return mark


class Spec(Fields):
    """One audit: a measurement, and the checks on it."""

    METRICS: ClassVar[Mapping[str, str]]
    """What each metric means, by name. A name may hold placeholders, as `recall.<group>` does."""
    BASELINE_METRICS: ClassVar[Mapping[str, str]] = {}
    """The same for metrics that compare a run with its baseline; `shifts` computes them."""
    BREAKDOWN_COLUMN: ClassVar[str | None] = None
    """The column of the rows by which a failure says what moved most."""
    NEEDS: ClassVar[Capability | None] = "logits"
    """What the kind needs of a model: by default a local causal one, as `run.subject`.

    None needs no model.
    """
    RUNS_MODEL: ClassVar[bool] = True
    """False for a kind that only reads the audits that it builds on, so that no model is loaded for it."""

    audit: str
    """The kind of audit."""
    name: Word = ""
    """The audit's name in reports and baselines. By default the file's stem, without `.audit`."""
    title: str | None = None
    """A sentence for the report."""
    marks: Annotated[tuple[Annotated[Word, AfterValidator(_plain_mark)], ...], OneOrMore] = ()
    """pytest marks, for `-m`."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides samples, splits, controls and intervals."""
    public: bool = False
    """The rows and slot files are not private, so reports may show their text and ids."""
    optional: bool = False
    """Makes every check optional."""
    checks: dict[Word, Annotated[Check, BeforeValidator(refuse_blanks)]] = Field(default={})
    """Bounds by metric; each is one pytest item. A spec without any is measured, and gates nothing."""

    _document: Document = PrivateAttr()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for released, name in _RELEASED_NAMES.items():
            if released in vars(cls):
                setattr(cls, name, vars(cls)[released])

    # What a kind provides.

    def inputs(self, reader: Any) -> dict[str, Any]:
        """Read the files that the fields name, and return their contents by field.

        Caches and baselines go by these contents, never by paths. `reader` is a `data.reader.Reader`.
        """
        return {}

    def needs(self) -> set[Capability]:
        """Return what this audit needs of a model, which the runner checks before it measures."""
        return {self.NEEDS} if self.NEEDS else set()

    def metrics(self, sample: ResampledRows) -> Mapping[str, Metric]:
        """Return the METRICS, computed from the measurement's rows alone."""
        raise NotImplementedError

    def shifts(self, now: ResampledRows, before: ResampledRows) -> Mapping[str, Metric]:
        """Return the BASELINE_METRICS, from this run's rows and the baseline's, which are in one order."""
        return {}

    def example(self, metric: str, details: Mapping[str, Any]) -> list[str]:
        """Return lines that show a failure of this metric at a glance. They hold no private text."""
        return []

    def evidence(self, metric: str, now: ResampledRows, before: ResampledRows | None) -> list[str]:
        """Return the same as `example`, for a kind that needs the rows, or the baseline's, to say it."""
        return self.example(metric, now.details)

    def finding(self, metric: str, now: ResampledRows, before: ResampledRows | None) -> PlainFinding | None:
        """Return who is behind a failed, waived or borderline check, and by how much, in plain words."""
        return None

    def also_set_back(
        self, metric: str, margin: float, now: ResampledRows, before: ResampledRows
    ) -> PlainFinding | None:
        """Return the groups beside the worst one that fell beyond a failed check's margin."""
        return None

    def inability(self, sample: ResampledRows) -> str | None:
        """Return why the model cannot do this audit's task, if so.

        No check then passes; a clear failure stands.
        """
        return None

    def notices(self, sample: ResampledRows) -> list[str]:
        """Return sentences that a reader must see beside the verdict, such as which groups were left out."""
        return []

    def row_contents(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return, by row id, the term or case that a repair could have trained on, as JSON."""
        return {}

    @classmethod
    def restored(cls, record: AuditRecord) -> Self:
        """Return as much of a spec as a report holds, which can compute metrics and cannot run."""
        fields = record.identity.fields if record.identity else {}
        return cast(Self, cls.model_construct(**fields, name=record.name))

    def placeholders(self) -> Mapping[str, Collection[str]]:
        """Return the values of the metrics' placeholders, for those that are known without reading data."""
        return {}

    # What every kind gets.

    @property
    def document(self) -> Document:
        """The file that this spec came from."""
        return self._document

    def remember(self, document: Document) -> None:
        """Keep the file that this spec came from, so that messages can point into it."""
        self._document = document

    def builds_on(self) -> dict[str, list[Spec]]:
        """Return the audits that this one names, by field."""
        named = {field: value if isinstance(value, tuple) else (value,) for field, value in self}
        return {field: list(items) for field, items in named.items() if items and isinstance(items[0], Spec)}

    def dependencies(self) -> list[Spec]:
        """Return every audit that this one names."""
        return [other for others in self.builds_on().values() for other in others]

    def takes_system_prompt(self) -> bool:
        """Return whether `--audit-system-prompt` is put before this audit's prompts."""
        return any(other.takes_system_prompt() for other in self.dependencies())

    def is_shift(self, metric: str) -> bool:
        """Return whether a metric is one of the BASELINE_METRICS."""
        return any(matches(pattern, metric) for pattern in self.BASELINE_METRICS)

    def metric_problem(self, metric: str) -> str | None:
        """Return why this spec cannot have a check on that metric, or None if it can."""
        names = [
            name for pattern in (*self.METRICS, *self.BASELINE_METRICS) for name in self._expand(pattern)
        ]
        if not any(matches(name, metric) for name in names):
            return f"unknown metric '{metric}' for a {self.audit} audit; {suggest(metric, names)}"
        if metric in self.checks and self.is_shift(metric) and self.checks[metric].has_fixed_bound:
            return f"'{metric}' compares with the baseline, so its bound is max_increase or max_decrease"
        return None

    def _expand(self, pattern: str) -> list[str]:
        """Return the metric names that a pattern stands for. Unknown placeholders stay as they are."""
        known = self.placeholders()
        template = _PLACEHOLDER.sub("{}", pattern)
        values = [known.get(slot, [f"<{slot}>"]) for slot in _PLACEHOLDER.findall(pattern)]
        return [template.format(*chosen) for chosen in product(*values)]


def matches(pattern: str, metric: str) -> bool:
    """Return whether a metric's name fits a pattern such as `recall.<group>`."""
    return bool(re.fullmatch(_PLACEHOLDER.sub(".+", re.escape(label_key(pattern))), label_key(metric)))


def _load_named(path: Any, info: ValidationInfo) -> Any:
    if not isinstance(path, str) or not info.context:
        raise ValueError("should be the path of another spec")
    return info.context["load"](beside_spec(path, info))


_Kind = TypeVar("_Kind", bound=Spec)
BuildsOn = Annotated[_Kind, BeforeValidator(_load_named), WithJsonSchema({"type": "string"})]
"""A field that is typed as another spec's path, and holds that spec: `probe: BuildsOn[ProbeSpec]`."""
