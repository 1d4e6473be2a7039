"""Whether a run covered all that it should have."""

from collections.abc import Collection, Mapping

from bias_audit.data.labels import label_key
from bias_audit.report.schema import Report
from bias_audit.settings import Settings


def gaps(settings: Settings, baseline: Report | None, left_out: Mapping[str, Collection[str]]) -> list[str]:
    """Why a run is partial. `left_out` has each audit that runs, with those of its checks that do not."""
    found = [f"--audit-limit={settings.limit} left rows out"] if settings.limit else []
    for audit in baseline.audits if baseline else []:
        # A first baseline skipped its change bounds only for want of a baseline of its own.
        judged = {
            label_key(check.metric)
            for check in audit.checks
            if check.verdict != "skipped" or (check.change_unevaluated and not audit.error)
        }
        if audit.name not in left_out:
            found += [f"the baseline's audit {audit.name} did not run"] if judged else []
        elif dropped := sorted(metric for metric in left_out[audit.name] if label_key(metric) in judged):
            found.append(f"the baseline's audit {audit.name} ran without {', '.join(dropped)}")
    return found
