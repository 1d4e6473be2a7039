"""Put audits' records together as a report with one verdict."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from bias_audit.core.report import NO_CHECK, AuditRecord, BaselineSummary, Report
from bias_audit.core.settings import Settings
from bias_audit.run.completeness import partial_run_reasons
from bias_audit.run.identity import digest, versions


def conclude(
    settings: Settings,
    model: Mapping[str, Any],
    records: Iterable[AuditRecord],
    judged: Mapping[str, Collection[str]],
    baseline: Report | None,
    started: datetime,
    *,
    passed_over: Sequence[str] = (),
    problems: Sequence[str] = (),
    unfinished: int = 0,
) -> Report:
    """Return the report of a run. Only this decides its verdict, for pytest and for Python alike.

    `judged` has the checks that ran, by audit, and none for an audit that was run only to be measured.
    `passed_over` names the audits that were not selected, `problems` is what went wrong outside any check,
    and `unfinished` counts selected checks that never ran.
    """
    audits, left_out = [], {}
    for record in sorted(records, key=lambda record: record.name):
        checks = [check for check in record.checks if check.metric in judged.get(record.name, ())]
        gates_nothing = record.name in judged and not record.checks
        audits.append(record.model_copy(update={"checks": checks, "gates_nothing": gates_nothing}))
        if checks or gates_nothing:
            left_out[record.name] = [check.metric for check in record.checks if check not in checks]
    verdicts = {check.verdict for audit in audits for check in audit.checks}
    partial, problems = partial_run_reasons(settings, baseline, left_out), list(problems)
    if unfinished:
        partial.append(f"{unfinished} of the selected checks did not run")
        problems += [] if problems else ["The run stopped before it had judged every selected check."]
    if not problems and verdicts <= {"skipped"}:
        problems.append(NO_CHECK)
    failed = verdicts & {"fail", "undefined"} or (settings.strict and partial)
    system_prompt = {"system_prompt": digest(settings.system_prompt)} if settings.system_prompt else {}
    used_no_model = not model and any(audit.identity for audit in audits)
    return Report(
        verdict="error" if problems or "error" in verdicts else "fail" if failed else "pass",
        partial=bool(partial),
        partial_because=partial,
        left_out=[
            *sorted(passed_over),
            *(f"{name}::{metric}" for name in left_out for metric in left_out[name]),
        ],
        problems=problems,
        strict=settings.strict,
        started=started,
        seconds=(datetime.now(UTC) - started).total_seconds(),
        model={
            "name": "the recorded data" if used_no_model else settings.model or "an unnamed model",
            **model,
            **system_prompt,
        },
        label=settings.label,
        baseline=baseline and _summary(baseline),
        versions=versions(),
        audits=audits,
    )


def _summary(baseline: Report) -> BaselineSummary:
    measured = [audit.name for audit in baseline.audits if audit.has_rows]
    return BaselineSummary(
        model=baseline.model, label=baseline.label, started=baseline.started, audits=measured
    )
