"""Write docs/reference.md from the code: python -m docs.make_reference"""

from pathlib import Path

from pydantic import BaseModel

from bias_audit.core.checks import Check
from bias_audit.core.conversation import ConversationSpec
from bias_audit.core.fields import Data, models_in
from bias_audit.core.report import AuditRecord, CheckResult, MetricResult, Report
from bias_audit.core.spec import Spec
from bias_audit.kinds import kind_names, spec_class
from bias_audit.methods.cases.spec import CasesSpec
from bias_audit.methods.disparities.metrics import SCORE_METRICS, SELECTION_METRICS, SETBACK, SINGLED_OUT
from bias_audit.methods.tasks.damage import DAMAGE_METRICS
from bias_audit.plugin.options import OPTIONS
from bias_audit.repair.plan import Keep, Removal, RepairPlan, Requirements, RightlyLeaning

PAGE = Path(__file__).parent / "reference.md"


def metrics_of(plain, against_baseline):
    """Return the meaning of each metric, with a note on those that need a baseline."""
    return plain | {name: f"{meaning} (needs a baseline)" for name, meaning in against_baseline.items()}


# What several kinds share is printed once, under these headings, and each kind links to it.
SHARED_KEYS = {"Every spec": Spec, "A conversation": ConversationSpec, "Cases": CasesSpec}
SHARED_METRICS = {
    "Disparity metrics": metrics_of(SELECTION_METRICS | SCORE_METRICS, SETBACK | SINGLED_OUT),
    "Damage metrics": DAMAGE_METRICS,
}


def table(headers, rows):
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in [headers, *rows]]
    return "\n".join(f"| {' | '.join(row)} |" for row in [cells[0], ["---"] * len(headers), *cells[1:]])


def link(heading):
    return f"[{heading.lower()}](#{heading.lower().replace(' ', '-')})"


def in_words(items):
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def meanings(heading, by_name):
    return table([heading, "Meaning"], [[f"`{name}`", meaning] for name, meaning in by_name.items()])


def default_of(field):
    if field.is_required():
        return "required"
    if field.default in (None, "", (), {}):
        return ""
    if isinstance(field.default, BaseModel):
        return ""
    listed = isinstance(field.default, tuple)
    return f"`{list(field.default) if listed else str(field.default).lower()}`"


def key_name(name, field):
    """Return a key's name, as a link to the keys of `data` if it takes those."""
    takes_data = any(issubclass(model, Data) for model in models_in(field.annotation))
    return f"[`{name}`](#data)" if takes_data else f"`{name}`"


def keys(model: type[BaseModel], leaving_out=()):
    fields = {name: field for name, field in model.model_fields.items() if name not in leaving_out}
    rows = [[key_name(name, field), default_of(field), field.description] for name, field in fields.items()]
    if any(default for _, default, _ in rows):
        return table(["Key", "Default", "Meaning"], rows)
    return table(["Key", "Meaning"], [[name, meaning] for name, _, meaning in rows])


def options():
    rows = [
        [
            f"`{option.flag}{f'={option.takes}' if option.takes else ''}`",
            f"`{option.key}`" if option.lasting else "",
            f"`{option.default}`" if option.default else "",
            option.help,
        ]
        for option in OPTIONS
    ]
    rows.append(
        ["", "`audit_files`", "[see Specs](specs.md#which-files-are-specs)", "Patterns for spec files"]
    )
    return table(["Option", "ini key", "Default", "Meaning"], rows)


def inherited_keys(spec):
    """Return the keys that a spec takes from a shared section, with the same default and meaning."""
    return [
        name
        for base in SHARED_KEYS.values()
        if base in spec.__mro__[1:]
        for name, field in base.model_fields.items()
        if field.description == spec.model_fields[name].description
        and default_of(field) == default_of(spec.model_fields[name])
    ]


def kind_section(kind):
    spec = spec_class(kind)
    shared = [link(heading) for heading, base in SHARED_KEYS.items() if issubclass(spec, base)]
    opening = f"[`{kind}`](kinds/{kind}.md) adds these keys to those of {in_words(shared)}."
    return [f"## {kind}", opening, *all_keys(spec, inherited_keys(spec)), *kind_metrics(spec)]


def kind_metrics(spec):
    """Return the table of a kind's own metrics, and a sentence that names its shared ones."""
    own = metrics_of(spec.METRICS, spec.BASELINE_METRICS)
    sentences = []
    for heading, shared in SHARED_METRICS.items():
        if names := [name for name, meaning in own.items() if shared.get(name) == meaning]:
            own = {name: meaning for name, meaning in own.items() if name not in names}
            listed = in_words([f"`{name}`" for name in names])
            sentences.append(f"It {'also has' if own else 'has'} the {link(heading)} {listed}.")
    return [meanings("Metric", own), *sentences] if own else sentences


def all_keys(spec, leaving_out):
    """Return the table of a spec's keys, and one for each key that has keys of its own."""
    nested = [
        part
        for name, field in spec.model_fields.items()
        for model in models_in(field.annotation)
        if name not in leaving_out and model is not Data and not issubclass(model, Spec)
        for part in (f"Under `{name}`:", keys(model, Data.model_fields if issubclass(model, Data) else ()))
    ]
    return [keys(spec, leaving_out), *nested]


def report_section():
    parts = {"Key": Report, "Key of an audit": AuditRecord, "Key of a metric": MetricResult}
    return ["## report.json"] + [
        meanings(heading, {name: field.description for name, field in model.model_fields.items()})
        for heading, model in (parts | {"Key of a check": CheckResult}).items()
    ]


def reference():
    introduction = (
        "Generated from the code by `make reference`. The keys and metrics that several kinds share come "
        "first.\nWhere a kind lists a shared key again, its own entry applies."
    )
    parts = ["# Reference", introduction, "## Options", options()]
    parts += ["## Every spec", keys(Spec), "## A check", *all_keys(Check, ()), "## `data`", keys(Data)]
    for heading, spec in SHARED_KEYS.items():
        if spec is not Spec:
            parts += [f"## {heading}", *all_keys(spec, inherited_keys(spec))]
    for heading, metrics in SHARED_METRICS.items():
        parts += [f"## {heading}", meanings("Metric", metrics)]
    parts += [part for kind in kind_names() for part in kind_section(kind)]
    parts += ["## A repair", "The file of [`bias-audit repair`](repair.md).", keys(RepairPlan)]
    nested = {"`remove`": Removal, "its `keep`": RightlyLeaning, "`keep`": Keep, "`require`": Requirements}
    parts += [part for name, model in nested.items() for part in (f"Under {name}:", keys(model))]
    return "\n\n".join(parts + report_section()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
