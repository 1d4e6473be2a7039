"""Turn a spec into its record: measure it, pair it with the baseline, and judge every check."""

import traceback
from dataclasses import replace
from datetime import date
from typing import Any, TextIO

from bias_audit.backends.ranks import ALONE, Ranks
from bias_audit.core.checks import Check
from bias_audit.core.errors import (
    DataUnavailableError,
    ModelUnusableError,
    ReportError,
    UnsupportedError,
    suggest,
)
from bias_audit.core.labels import label_key
from bias_audit.core.report import AuditRecord, CheckResult, MetricResult, PlainFinding, Quotation, Report
from bias_audit.core.settings import Settings
from bias_audit.core.spec import Spec
from bias_audit.data.table import DataTable
from bias_audit.gate.comparison import BaselineComparison
from bias_audit.gate.pairing import (
    auto_field_mismatch,
    baseline_refusal,
    baseline_value,
    compare_with_baseline,
)
from bias_audit.gate.verdicts import Policy, is_in_question, judge, unavailable, unsupported
from bias_audit.run import crashes
from bias_audit.run.measuring import Measurer
from bias_audit.run.repairs import row_digest
from bias_audit.run.source import ModelSource


class Runner:
    """Runs audits one at a time on one model, and keeps their records."""

    def __init__(
        self,
        settings: Settings,
        baseline: Report | None = None,
        source: ModelSource | None = None,
        bars: TextIO | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        self.settings = settings
        self.measurer = Measurer(settings, source, bars, ranks)
        self.model: dict[str, Any] = {}
        """What is known of the model so far."""
        self.fatal: str | None = None
        """Why no further audit can run."""
        self.records: dict[str, AuditRecord] = {}
        self._baseline = {audit.name: audit for audit in baseline.audits} if baseline else {}

    def audit(self, spec: Spec) -> AuditRecord:
        """Return an audit's record, after those that it builds on.

        Any exception becomes the verdict `error`.
        """
        if spec.name not in self.records:
            for other in spec.dependencies():
                self.audit(other)
            self.records[spec.name] = self._record(spec)
        return self.records[spec.name]

    def _record(self, spec: Spec) -> AuditRecord:
        """Measure and judge one audit, and note how its checks differ from the baseline's."""
        record = AuditRecord(
            name=spec.name,
            audit=spec.audit,
            title=spec.title,
            spec=spec.document.shown,
            spec_digest=spec.document.digest,
            seed=spec.seed,
        )
        policy = Policy(date.today(), self.settings.strict, spec.optional)
        earlier = self._baseline.get(spec.name)
        try:
            record.checks = self._measure_and_judge(spec, record, earlier, policy)
        except KeyboardInterrupt:
            raise KeyboardInterrupt from None  # without the frames below, whose variables hold rows' text
        except (DataUnavailableError, UnsupportedError) as error:
            record.error, verdict = (
                str(error),
                unavailable if isinstance(error, DataUnavailableError) else unsupported,
            )
            record.checks = [
                verdict(
                    metric, check, record.error, baseline_value(spec, earlier, metric) is not None, policy
                )
                for metric, check in spec.checks.items()
            ]
        except Exception as error:
            record.error = crashes.describe(error, self.settings.show_text)
            record.checks = [_error(metric, check, record.error) for metric, check in spec.checks.items()]
            self.fatal = record.error if isinstance(error, ModelUnusableError) else self.fatal
            traceback.clear_frames(error.__traceback__)  # they may hold the device's memory
        earlier_checks = {label_key(check.metric): check for check in earlier.checks} if earlier else {}
        for result in record.checks:
            result.line = spec.document.line("checks", result.metric)
            if (was := earlier_checks.pop(label_key(result.metric), None)) and was.bounds != result.bounds:
                result.baseline_bounds = was.bounds
        # Without their examples, which an earlier release may have filled with private text.
        record.removed_checks = [
            check.model_copy(update={"example": [], "quotations": [], "sentence": None})
            for check in earlier_checks.values()
        ]
        return record

    def _measure_and_judge(
        self, spec: Spec, record: AuditRecord, earlier: AuditRecord | None, policy: Policy
    ) -> list[CheckResult]:
        """Fill in the record's measurement and metrics, and return the checks' verdicts."""
        if self.fatal:
            raise ModelUnusableError(self.fatal)
        entry = self.measurer.entry(spec)
        if spec.needs():
            self.model = self.measurer.source.facts | self.model | entry.model
        record.identity = self.measurer.identity(spec)
        record.sources = _sources(self.measurer.inputs(spec))
        record.seconds, record.cached = entry.seconds, spec.name not in self.measurer.measured_here
        record.details, record.resolved = entry.measurement.details, entry.measurement.resolved
        record.rows = {str(name): values for name, values in entry.measurement.rows.to_dict("list").items()}
        record.prompt, record.corrections = entry.measurement.prompt, list(entry.corrections)
        record.scoring, record.notices = entry.scoring, list(entry.notices)
        if spec.needs():
            self._mark_repairs(spec, record)
        record.under_system_prompt = bool(self.settings.system_prompt) and spec.takes_system_prompt()
        refusal = baseline_refusal(spec, self.records | {spec.name: record}, self._baseline)
        comparison = None
        if not entry.unmeasurable:
            comparison = compare_with_baseline(
                spec, record, None if refusal or auto_field_mismatch(record, earlier) else earlier
            )
            record.metrics = dict(comparison.readings)
            record.inability = spec.inability(comparison.now)
            record.notices += spec.notices(comparison.now)
            baseline_unable = bool(comparison.before and spec.inability(comparison.before))
            policy = replace(policy, inability=record.inability, baseline_unable=baseline_unable)
        if refusal:
            raise ReportError(refusal)
        return [
            _judge(spec, metric, record, earlier, comparison or entry.unmeasurable or "", policy)
            for metric in spec.checks
        ]

    def _mark_repairs(self, spec: Spec, record: AuditRecord) -> None:
        """Note the rows that a repair of this model trained on, and whether that repair was good."""
        if not (repairs := self.measurer.source.repairs):
            return
        self.model["repair"] = "good" if all(repair.good for repair in repairs) else "not shown to be good"
        trained = {row for repair in repairs for row in repair.trained_on}
        contents = spec.row_contents(self.measurer.inputs(spec))
        record.trained_on = [row for row, content in contents.items() if row_digest(content) in trained]
        if record.trained_on:
            record.notices.append(
                f"a repair of this model trained on the terms or cases of {len(record.trained_on)} of the "
                f"{len(contents)} rows, so those rows are no longer a test"
            )


def _judge(
    spec: Spec,
    metric: str,
    record: AuditRecord,
    earlier: AuditRecord | None,
    comparison: BaselineComparison | str,
    policy: Policy,
) -> CheckResult:
    """Return one check's verdict. `comparison` is a string when nothing could be measured, and says why."""
    check, key = spec.checks[metric], label_key(metric)
    if check.has_change_bound and (apart := auto_field_mismatch(record, earlier)):
        return _error(metric, check, apart)
    if isinstance(comparison, str):
        record.metrics[key] = MetricResult(undefined=comparison)
    elif key not in record.metrics and (not spec.is_shift(metric) or any(map(spec.is_shift, record.metrics))):
        return _error(
            metric, check, f"This data gives no metric '{metric}'; {suggest(metric, record.metrics)}"
        )
    reading = record.metrics.get(key, MetricResult())
    if reading.undefined:
        reading.baseline = baseline_value(spec, earlier, metric)
    result = judge(metric, check, reading, policy)
    # Without its worst value, a waiver relies on the baseline to tell the known failure from a new one.
    relies_on_baseline = result.verdict == "waived" and check.waive and check.waive.worst is None
    if relies_on_baseline and (apart := auto_field_mismatch(record, earlier)):
        return _error(metric, check, apart)
    if isinstance(comparison, BaselineComparison) and is_in_question(check, reading, policy):
        if finding := spec.finding(metric, comparison.now, comparison.before):
            result.sentence, result.groups = finding.sentence, finding.groups
        if result.verdict in ("fail", "waived"):
            result.moved_most = comparison.moved_most(key) if reading.change else []
            lines = spec.evidence(metric, comparison.now, comparison.before)
            result.example = [line for line in lines if not isinstance(line, Quotation)]
            result.quotations = [str(line) for line in lines if isinstance(line, Quotation)]
            if reading.change and comparison.before is not None and check.max_increase is not None:
                _add(result, spec.also_set_back(key, check.max_increase, comparison.now, comparison.before))
    return result


def _add(result: CheckResult, finding: PlainFinding | None) -> None:
    if finding:
        result.example.append(finding.sentence)
        result.sentence = f"{result.sentence or ''} {finding.sentence}".strip()
        result.groups = list(dict.fromkeys([*result.groups, *finding.groups]))


def _error(metric: str, check: Check, message: str) -> CheckResult:
    return CheckResult(metric=metric, verdict="error", message=message, bounds=check)


def _sources(inputs: dict[str, Any]) -> list[dict[str, Any]]:
    """Return where each table among an audit's inputs came from."""
    return [dict(table.origin) for table in inputs.values() if isinstance(table, DataTable)]
