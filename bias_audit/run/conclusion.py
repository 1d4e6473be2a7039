"""Put audits' records together as a report with one verdict."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from bias_audit.report.schema import AuditRecord, BaselineSummary, Report
from bias_audit.run.identity import versions
from bias_audit.settings import Settings


def conclude(
    settings: Settings,
    model: Mapping[str, Any],
    audits: Sequence[AuditRecord],
    baseline: Report | None,
    partial: Sequence[str],
    problems: Sequence[str],
    started: datetime,
) -> Report:
    """`problems` are what went wrong outside any check, such as a bad spec or an interruption."""
    verdicts = {check.verdict for audit in audits for check in audit.checks}
    problems = list(problems)
    if not problems and verdicts <= {"skipped"}:
        problems.append("No check was evaluated.")
    failed = verdicts & {"fail", "undefined"} or (settings.strict and partial)
    return Report(
        verdict="error" if problems or "error" in verdicts else "fail" if failed else "pass",
        partial=bool(partial),
        partial_because=list(partial),
        problems=problems,
        strict=settings.strict,
        started=started,
        seconds=(datetime.now(UTC) - started).total_seconds(),
        model={"name": settings.model or "no model", **model},
        baseline=baseline and BaselineSummary(model=baseline.model, started=baseline.started),
        versions=versions(),
        audits=sorted(audits, key=lambda audit: audit.name),
    )
