"""Judge one check: the rules of docs/gating.md, and nothing else."""

from dataclasses import dataclass
from datetime import date
from math import ceil, inf, log10

from bias_audit.core.checks import Check, Waiver
from bias_audit.core.formatting import apart, interval_text, number
from bias_audit.core.report import CheckResult, MetricResult, Verdict

# The range of fewer than six values misses their population's median more than 5% of the time.
FEWEST_FOR_CERTAINTY = 6
# Arithmetic must not decide a verdict: 0.65 - 0.62 is a hair over 0.03.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Policy:
    """What decides a verdict apart from the check itself."""

    today: date
    strict: bool = False
    optional: bool = False
    inability: str | None = None
    """Why the model cannot do the audit's task, so that the absence of a disparity shows nothing."""
    baseline_unable: bool = False
    """Nor could the baseline's model, so a check that is undefined has lost nothing."""


@dataclass(frozen=True)
class _Finding:
    """The verdict on one part of a check: its fixed bounds, or its change bounds."""

    verdict: Verdict
    message: str
    borderline: bool = False
    waivable: bool = False
    """It is a failure of the sort that the check's waiver describes."""


def judge(metric: str, check: Check, reading: MetricResult, policy: Policy) -> CheckResult:
    """Return a check's verdict: the worst of its parts' verdicts, unless a waiver excuses that."""
    findings = _findings(check, reading, policy)
    order = ["error", "fail", "undefined", "pass", "skipped"]
    findings.sort(key=lambda finding: order.index(finding.verdict))
    verdict, message = findings[0].verdict, "; ".join(finding.message for finding in findings)
    if check.waive and (
        failures := [finding for finding in findings if finding.verdict in ("fail", "undefined")]
    ):
        if policy.today > check.waive.until:
            message += f"; its waiver ended on {check.waive.until}"
        elif all(finding.waivable for finding in failures):
            verdict, message = "waived", f"{message}; waived until {check.waive.until}: {check.waive.reason}"
        else:
            message += f"; {_waiver_scope(check.waive, reading)}"
    return CheckResult(
        metric=metric,
        verdict=verdict,
        message=message,
        bounds=check,
        borderline=any(finding.borderline for finding in findings),
        change_unevaluated=check.has_change_bound and reading.change is None and not reading.nothing_to_find,
    )


def is_in_question(check: Check, reading: MetricResult, policy: Policy) -> bool:
    """Return whether the value itself breaks a bound, or may do so.

    A check also fails for want of a baseline or of an able model, and then no group is to be called harmed.
    """
    findings = _findings(check, reading, Policy(policy.today))
    return any(one.verdict == "fail" or (one.borderline and not policy.inability) for one in findings)


def unavailable(metric: str, check: Check, reason: str, in_baseline: bool, policy: Policy) -> CheckResult:
    """Return the verdict when the audit's data cannot be had."""
    if not (check.optional or policy.optional):
        return CheckResult(metric=metric, verdict="error", message=reason, bounds=check)
    finding = _skip_or_fail(f"has no data: {reason}", in_baseline, policy)
    return CheckResult(metric=metric, verdict=finding.verdict, message=finding.message, bounds=check)


def unsupported(metric: str, check: Check, reason: str, in_baseline: bool, policy: Policy) -> CheckResult:
    """Return the verdict when this sort of model cannot run the audit, whatever the baseline's could."""
    finding = _skip_or_fail(f"was not tested: {reason}", False, policy)
    return CheckResult(metric=metric, verdict=finding.verdict, message=finding.message, bounds=check)


def _findings(check: Check, reading: MetricResult, policy: Policy) -> list[_Finding]:
    """Return the verdict on each part of a check."""
    if reading.nothing_to_find:
        return [_Finding("pass", f"has nothing to find: {reading.nothing_to_find}")]
    if reading.undefined:
        return [_undefined(reading.undefined, check, reading.baseline is not None, policy)]
    findings = [_fixed(check, reading, policy.strict)] if check.has_fixed_bound else []
    findings += [_change(check, reading, policy.strict)] if check.has_change_bound else []
    if not policy.inability:
        return findings
    # Only a failure that needs no help from --audit-strict stands.
    lenient = _findings(check, reading, Policy(policy.today))
    had_it = reading.baseline is not None or reading.change is not None
    return [one for one in lenient if one.verdict == "fail"] or [
        _undefined(policy.inability, check, had_it, policy)
    ]


def _undefined(reason: str, check: Check, in_baseline: bool, policy: Policy) -> _Finding:
    """Return the verdict on a check whose metric has no value, or none that means anything."""
    if check.optional or policy.optional:
        return _skip_or_fail(f"is undefined: {reason}", in_baseline and not policy.baseline_unable, policy)
    return _Finding("undefined", f"is undefined: {reason}")


def _skip_or_fail(message: str, in_baseline: bool, policy: Policy) -> _Finding:
    """Skip a check that has no value, unless the baseline had one or the run is strict."""
    if in_baseline:
        return _Finding("fail", f"{message}; it is optional, but the baseline had it")
    if policy.strict:
        return _Finding("fail", f"{message}; --audit-strict allows no skip")
    return _Finding("skipped", message)


def _fixed(check: Check, reading: MetricResult, strict: bool) -> _Finding:
    """Judge `min` and `max`."""
    assert reading.value is not None
    floor, ceiling = _or(check.min, -inf), _or(check.max, inf)
    shown = f"is {apart(reading.value, floor, ceiling)}"
    shown += f" ({spread})" if (spread := _spread(reading)) else ""
    wanted = _wanted(check)
    low, high = _ends(reading)
    waivable = _within_waiver(check, reading, 1 if ceiling - high < low - floor else -1)
    if not _inside(reading.value, floor, ceiling):
        borderline = high >= floor and low <= ceiling
        if check.significant and (borderline or reading.clusters == 1):
            advice = _cases_to_decide(reading, floor if reading.value < floor else ceiling)
            return _Finding(
                "fail" if strict else "pass", f"{shown}; {wanted} (borderline: {advice})", True, waivable
            )
        return _Finding(
            "fail", f"{shown}; {wanted}" + (" (borderline)" if borderline else ""), borderline, waivable
        )
    borderline = not (_inside(low, floor, ceiling) and _inside(high, floor, ceiling))
    if check.certain and (doubt := _doubt(reading, borderline)):
        return _Finding("fail", f"{shown}; {wanted} with certainty, but {doubt}", borderline, waivable)
    return _Finding("pass", f"{shown}; {wanted}" + (" (borderline)" if borderline else ""), borderline)


def _cases_to_decide(reading: MetricResult, bound: float) -> str:
    """Say about how many cases would put the whole interval outside a bound, if the value stayed as it is."""
    assert reading.value is not None
    if reading.clusters is None or reading.low is None or reading.high is None:
        return "more cases would decide it"
    reach = (reading.high if reading.value < bound else reading.low) - reading.value
    # An interval narrows with the square root of the number of cases.
    needed = max(reading.clusters * (reach / (bound - reading.value)) ** 2, reading.clusters + 1)
    step = 10 ** max(int(log10(needed)) - 1, 0)
    return f"about {ceil(needed / step) * step:,} cases would decide it, and there are {reading.clusters:,}"


def _change(check: Check, reading: MetricResult, strict: bool) -> _Finding:
    """Judge `max_increase` and `max_decrease`."""
    change = reading.change
    if change is None or change.value is None:
        message = "has a change bound that was not evaluated: there is no baseline value"
        return (
            _Finding("fail", f"{message}, and --audit-strict needs one")
            if strict
            else _Finding("skipped", message)
        )
    floor, ceiling = -_or(check.max_decrease, inf), _or(check.max_increase, inf)
    margin = floor if ceiling == inf or (change.value < 0 and floor > -inf) else ceiling
    allowed = f"at most {margin:+g}" if margin is ceiling else f"a fall of at most {abs(margin):g}"
    story = f"{_movement(reading, change, margin)}; {allowed} is allowed"
    low, high = _ends(change)
    waivable = _up_to_worst(check, reading, 1 if margin == ceiling else -1)
    if not _inside(change.value, floor, ceiling):
        if low > 0 or high < 0:
            return _Finding("fail", story, waivable=waivable)
        message = f"{story} (borderline: the interval includes zero)"
        return _Finding("fail" if strict or check.certain else "pass", message, True, waivable)
    crosses = not (_inside(low, floor, ceiling) and _inside(high, floor, ceiling))
    if check.certain and (doubt := _doubt(change, crosses)):
        return _Finding("fail", f"{story} with certainty, but {doubt}", crosses, waivable)
    return _Finding("pass", story)


def _movement(reading: MetricResult, change: MetricResult, margin: float) -> str:
    """Describe a change from the baseline, with its interval."""
    assert change.value is not None
    amount = apart(change.value, margin, signed=True)
    spread = _spread(change, signed=True)
    if reading.baseline is None or reading.value is None:
        return f"is {amount} against the baseline" + (f" ({spread})" if spread else "")
    verb = "rose" if change.value > 0 else "fell" if change.value < 0 else "held"
    return (
        f"{verb} {number(reading.baseline)} -> {number(reading.value)} ({amount}{spread and ', ' + spread})"
    )


def _spread(reading: MetricResult, signed: bool = False) -> str:
    """Return a result's interval as text, or say that one cluster gives none."""
    return (
        "no interval, as it rests on one cluster" if reading.clusters == 1 else interval_text(reading, signed)
    )


def _wanted(check: Check) -> str:
    """Describe a check's fixed bounds."""
    if check.min is None:
        return f"at most {check.max:g} is allowed"
    if check.max is None:
        return f"at least {check.min:g} is required"
    return f"{check.min:g} to {check.max:g} is allowed"


def _doubt(reading: MetricResult, crosses: bool) -> str | None:
    """Return why a result inside its bounds is not certainly so, or None."""
    if crosses:
        return "the interval is not wholly inside"
    if reading.clusters is not None and reading.clusters < FEWEST_FOR_CERTAINTY:
        return f"that takes {FEWEST_FOR_CERTAINTY} clusters, and it has {reading.clusters}"
    return None


def _within_waiver(check: Check, reading: MetricResult, worse: int) -> bool:
    """Return whether a value outside a fixed bound is the known failure.

    `worse` is 1 above it, and -1 below.
    """
    if check.waive and check.waive.worst is not None:
        return _up_to_worst(check, reading, worse)
    has_margin = (check.max_increase if worse > 0 else check.max_decrease) is not None
    if reading.change is None or reading.change.value is None or has_margin:
        return True  # with a margin, the change bound decides
    return min(worse * end for end in _ends(reading.change)) <= ROUNDING


def _up_to_worst(check: Check, reading: MetricResult, worse: int) -> bool:
    """Return whether the check's waiver names a worst value, and the result is no worse than that."""
    worst = check.waive.worst if check.waive else None
    return worst is not None and reading.value is not None and worse * (reading.value - worst) <= ROUNDING


def _waiver_scope(waiver: Waiver, reading: MetricResult) -> str:
    """Say why a waiver does not excuse a failure."""
    if reading.value is None or (reading.change is None and waiver.worst is None):
        return "a waiver excuses only a value that was measured and judged"
    if waiver.worst is None:
        return "its waiver excuses no worsening from the baseline, unless it names the `worst` value"
    return f"its waiver excuses values only as far as {waiver.worst:g}"


def _ends(reading: MetricResult) -> tuple[float, float]:
    """Return the ends of a result's interval, or its value twice if it has none."""
    assert reading.value is not None
    return _or(reading.low, reading.value), _or(reading.high, reading.value)


def _inside(value: float, floor: float, ceiling: float) -> bool:
    return floor - ROUNDING <= value <= ceiling + ROUNDING


def _or(value: float | None, default: float) -> float:
    return default if value is None else value
