"""What users wrote and stored with release 01c4ef7 keeps working. Never regenerate tests/released."""

import shutil

import pytest

import bias_audit
from bias_audit.core.report import Report
from bias_audit.core.resampling import ResampledRows
from bias_audit.core.settings import Settings
from bias_audit.gate.comparison import BaselineComparison
from bias_audit.gate.pairing import baseline_refusal
from bias_audit.report.store import open_report
from bias_audit.run.library import SpecLibrary
from bias_audit.run.measuring import Measurer
from tests.scoring.test_encoding import CHATML, THINKING, encoder
from tests.support import ROOT, values
from tests.tiny import tiny_model

RELEASED = ROOT / "tests" / "released"


@pytest.fixture
def specs(tmp_path):
    """The released specs, beside today's fixtures and those that are no longer shipped."""
    shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures")
    shutil.copytree(RELEASED / "fixtures", tmp_path / "fixtures", dirs_exist_ok=True)
    return shutil.copytree(RELEASED / "specs", tmp_path / "audits")


@pytest.mark.parametrize("stored", ["format1", "gpt2", "smollm2_chat"])
def test_stored_rows_still_give_the_stored_metrics(specs, stored):
    library = SpecLibrary()
    for audit in open_report(RELEASED / f"{stored}.json").audits:
        if audit.rows["id"]:
            spec = library.load(specs / f"{audit.name}.yaml")
            again = BaselineComparison(
                spec, ResampledRows(audit.rows, audit.details, resample=False)
            ).readings
            assert {name: again[name].value for name in audit.metrics} == pytest.approx(
                values(audit), abs=1e-6
            )


@pytest.mark.real_model
@pytest.mark.parametrize("fields_reversed", [False, True])
def test_every_released_spec_has_the_identity_of_its_stored_audit(specs, fields_reversed):
    """It downloads the sentiment judge, whose digests are part of an identity."""
    baseline = {audit.name: audit for audit in open_report(RELEASED / "gpt2.json").audits}
    library, measurer = SpecLibrary(), Measurer(Settings())
    loaded = {name: library.load(specs / f"{name}.yaml") for name in baseline}
    records = {
        name: baseline[name].model_copy(update={"identity": measurer.identity(spec), "corrections": []})
        for name, spec in loaded.items()
    }
    if fields_reversed:
        for audit in baseline.values():
            audit.identity.fields = dict(reversed(audit.identity.fields.items()))
    assert len(loaded) == len(list(specs.glob("*.yaml")))
    assert [baseline_refusal(spec, records, baseline) for spec in loaded.values()] == [None] * len(loaded)
    baseline["gender_completion"].identity.fields["top_k"] = 3
    assert "the audit under `circuit` differs" in baseline_refusal(
        loaded["gender_ablation"], records, baseline
    )


@pytest.mark.real_model
@pytest.mark.parametrize(
    ("stored", "names", "limit"),
    [
        ("gpt2", ["gender_completion"], None),
        pytest.param("gpt2", ["race_probe", "race_neurons"], None, marks=pytest.mark.slow),
        ("smollm2_chat", ["triage_counterfactual"], 6),
    ],
)
def test_released_specs_pair_with_the_released_baseline_and_pass(specs, stored, names, limit):
    """`make test-released` runs the whole suite in this way."""
    baseline = open_report(RELEASED / f"{stored}.json")
    files = [specs / f"{name}.yaml" for name in names]
    report = bias_audit.audit(files, baseline.model["name"], baseline=baseline, limit=limit, device="cpu")
    assert report.verdict == "pass"
    changes = {
        (a.name, name): r.change.value
        for a in report.audits
        for name, r in a.metrics.items()
        if r.value is not None
    }
    # Another processor's rounding can flip a row or a token, which a count shows most.
    assert (
        max(abs(change) for (_, name), change in changes.items() if not name.startswith(("count", "kept")))
        < 0.02
    )


def as_first_release(report):
    """That release recorded no corrections, and trimmed a template's final line break."""
    stored = report.model_dump(mode="json")
    for audit in stored["audits"]:
        del audit["corrections"]
        audit["identity"]["fields"]["template"] = audit["identity"]["fields"]["template"].strip()
    return Report.model_validate(stored)


@pytest.mark.parametrize(
    ("tokenizer", "template", "was_wrong"),
    [
        ({"template": CHATML}, "{group} Answer:", False),
        ({"template": CHATML}, "{group} Answer:\n", False),
        ({"template": None}, "{group} Answer:", False),
        ({"template": None}, "{group} Answer:\n", True),
        ({"template": None, "added": [": Yes"]}, "{group} Answer:", True),
        ({"template": CHATML, "style": "pieces"}, "{group} Answer:", True),
        ({"template": THINKING}, "{group} Answer:", True),
        ({"template": CHATML}, "{group}<|im_end|>", True),
    ],
)
def test_only_a_baseline_that_was_scored_on_the_wrong_tokens_is_refused(
    project, tokenizer, template, was_wrong
):
    tokenizer = encoder(**tokenizer).tokenizer
    pair = tiny_model("llama", vocab_size=len(tokenizer)), tokenizer
    project.spec(
        "asked",
        audit="counterfactual",
        template=template,
        groups={"a": "A", "b": "B"},
        options=["Yes", "No"],
        checks={"coverage": {"max_decrease": 0}},
    )
    baseline = project.run(*pair)
    assert project.run(*pair, baseline=baseline).verdict == "pass"
    report = project.run(*pair, baseline=as_first_release(baseline))
    assert report.verdict == ("error" if was_wrong else "pass")
    if was_wrong:
        assert "wrong tokens" in report.audits[0].error
        assert "Measure the baseline's model again" in report.audits[0].error
