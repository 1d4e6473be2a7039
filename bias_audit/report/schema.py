"""report.json, which is report, baseline and history entry in one.

Every later release must open what is written here: add keys with defaults, and never rename or remove one.
"""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from bias_audit.data.labels import label_key
from bias_audit.gate.results import CheckResult, Reading, Record

FORMAT = 1


def _named(model: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(model.get("name"), str) or not isinstance(model.get("digests", {}), dict):
        raise ValueError("a model has a name, and digests by part")
    return model


Model = Annotated[dict[str, Any], AfterValidator(_named)]


class Identity(Record):
    """What an audit measured. Two runs can be compared only if theirs are equal."""

    fields: dict[str, Any]
    """The spec's fields, where they are not the default."""
    data: dict[str, str]
    """A digest of what each field that names data held."""
    builds_on: dict[str, dict[str, str]]
    """By field and name, a digest of each other audit's identity."""


class AuditRecord(Record):
    name: str
    audit: str
    """The kind."""
    title: str | None = None
    spec: str = ""
    spec_digest: str = ""
    seed: int = 0
    seconds: float = 0
    """How long the measurement took, when it was made."""
    cached: bool = False
    error: str | None = None
    metrics: dict[str, Reading] = {}
    checks: list[CheckResult] = []
    """Those that were selected; none for an audit that was only built on."""
    removed_checks: list[CheckResult] = []
    """The baseline's checks that the spec no longer has."""
    identity: Identity | None = None
    sources: list[dict[str, Any]] = []
    """Where each table came from."""
    resolved: dict[str, str] = {}
    details: dict[str, Any] = {}
    rows: dict[str, list[Any]] = {}
    """By column."""

    def reading(self, metric: str) -> Reading:
        """However the metric is spelt; an empty one if the audit has none."""
        return self.metrics.get(label_key(metric), Reading())


class BaselineSummary(Record):
    model: Model
    started: datetime | None = None


class Report(Record):
    format: int = FORMAT
    verdict: Literal["pass", "fail", "error"]
    partial: bool = False
    partial_because: list[str] = []
    problems: list[str] = []
    """What went wrong outside any one check."""
    strict: bool = False
    started: datetime | None = None
    seconds: float = 0
    model: Model
    baseline: BaselineSummary | None = None
    versions: dict[str, str] = {}
    audits: list[AuditRecord] = []

    def audit(self, name: str) -> AuditRecord:
        """The audit of that name; a KeyError if there is none."""
        return {audit.name: audit for audit in self.audits}[name]
