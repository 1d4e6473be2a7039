"""A report, and one check's finding, as plain text."""

from collections import Counter

from tabulate import tabulate

from bias_audit.data.labels import label_key
from bias_audit.gate.results import CheckResult, Reading
from bias_audit.gate.wording import bounds_text, number
from bias_audit.report.schema import AuditRecord, Report

_OUTCOMES = {"pass": "is within the declared bounds", "fail": "did not pass", "error": "could not be judged"}


def finding(audit: AuditRecord, check: CheckResult) -> str:
    """The first line stands alone in pytest's short summary."""
    where = f"{audit.spec}:{check.line}"
    if check.verdict == "error":
        return f"{check.message}\n  {where}"
    if terms := len(set(audit.rows.get("term", []))):
        where += f", {terms} terms"
    elif rows := len(audit.rows.get("id", [])):
        where += f", {rows} rows"
    moved = f"; moved most: {', '.join(check.moved_most)}" if check.moved_most else ""
    return "\n  ".join([f"{audit.name}::{check.metric} {check.message}", where + moved, *check.example])


def table(report: Report) -> str:
    rows = [_row(audit, check) for audit in report.audits for check in audit.checks]
    shown = [{column: row[column] for column in row if any(other[column] for other in rows)} for row in rows]
    return tabulate(shown, headers="keys", disable_numparse=True)


def _row(audit: AuditRecord, check: CheckResult) -> dict[str, str]:
    reading = audit.metrics.get(label_key(check.metric), Reading())
    change = reading.change
    spread = (
        ""
        if reading.low is None or reading.high is None
        else f"{number(reading.low)}..{number(reading.high)}"
    )
    return {
        "check": f"{audit.name}::{check.metric}",
        "value": "-" if reading.value is None else number(reading.value),
        "95% CI": spread and "~" * reading.approximate + spread,
        "change": number(change.value, signed=True) if change and change.value is not None else "",
        "bounds": bounds_text(check.bounds) if check.bounds else "",
        "verdict": check.verdict + " (borderline)" * check.borderline,
    }


def caveats(report: Report) -> list[str]:
    """What a reader must know before trusting the verdict. Every rendering shows these."""
    checks = [(f"{audit.name}::{check.metric}", check) for audit in report.audits for check in audit.checks]
    notes = [*report.problems, *(f"Partial run: {reason}." for reason in report.partial_because)]
    unevaluated = [name for name, check in checks if check.change_unevaluated]
    if report.baseline is None and checks:
        listed = f" Change bounds not evaluated: {', '.join(unevaluated)}." if unevaluated else ""
        notes.append(f"No baseline: only fixed bounds were judged.{listed}")
    elif unevaluated:
        notes.append(f"Change bounds not evaluated: {', '.join(unevaluated)}.")
    if report.baseline and report.baseline.model.get("digests", 0) == report.model.get("digests"):
        notes.append("The baseline is this very model: its files have the same digests.")
    for fact in ("dtype", "device"):
        before, now = report.baseline and report.baseline.model.get(fact), report.model.get(fact)
        if before and now and before != now:
            notes.append(f"The baseline's {fact} was {before}; this run's is {now}.")
    for name, check in checks:
        if check.bounds and check.baseline_bounds:
            was, now = bounds_text(check.baseline_bounds), bounds_text(check.bounds)
            notes.append(f"Bounds changed since the baseline: {name} was [{was}] and is [{now}].")
        if check.bounds and (waiver := check.bounds.waive):
            notes.append(f"Waiver on {name} until {waiver.until}: {waiver.reason}")
    for audit in report.audits:
        notes += [
            f"Removed since the baseline: the check {audit.name}::{check.metric} "
            f"[{bounds_text(check.bounds)}]."
            for check in audit.removed_checks
            if check.bounds
        ]
    skipped = {
        f"{audit.name} {check.message}"
        for audit in report.audits
        for check in audit.checks
        if check.verdict == "skipped"
        and (audit.error or audit.metrics.get(label_key(check.metric), Reading()).undefined)
    }
    return notes + [f"Skipped: {reason}" for reason in sorted(skipped)]


def outcome(report: Report) -> str:
    """What follows the model's name."""
    waived = any(check.verdict == "waived" for audit in report.audits for check in audit.checks)
    waivers = ", apart from waived checks" if waived and report.verdict == "pass" else ""
    return _OUTCOMES[report.verdict] + " in a partial run" * report.partial + waivers


def headline(report: Report) -> str:
    counts = Counter(check.verdict for audit in report.audits for check in audit.checks)
    tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) or "no checks"
    return f"{report.verdict.upper()}: {report.model['name']} {outcome(report)} ({tally})"
