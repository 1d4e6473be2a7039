import json
import re
from hashlib import sha256

import pytest
import torch
import yaml
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM
from typer.testing import CliRunner

import bias_audit
from bias_audit.cli import app
from bias_audit.repair import text, training
from bias_audit.report.content import caveats
from bias_audit.report.store import open_report
from tests.prejudiced import JOBS, KIN, OPENINGS, VERBS, planted_model, write_audits
from tests.support import CHAT_TEMPLATE, Project, saved

GENDER = {
    "audit": "../audits/jobs.yaml",
    "wordings": [f"the {{}} {verb}" for verb in VERBS],
    "keep": {"terms": KIN},
}
LENIENT = {"perplexity_rise": 0.1}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("original"), *planted_model())


@pytest.fixture(scope="module", autouse=True)
def short_passages():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "PASSAGE_TOKENS", 4)
        patch.setattr(text, "TESTED_TOKENS", 8)
        yield


def repair(project, model, *options, out="out", **keys):
    write_audits(project)
    defaults = {
        "remove": GENDER,
        "keep": {"prompts": OPENINGS},
        "steps": 4,
        "learning_rate": 0.005,
        "rank": 4,
    }
    plan = project.write("plans/plan.yaml", yaml.safe_dump(defaults | keys))
    arguments = ["repair", str(plan), f"--model={model}", f"--out={project.folder / out}", *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def digests(folder):
    return {file.name: sha256(file.read_bytes()).digest() for file in folder.iterdir()}


@pytest.fixture(scope="module")
def repaired(tmp_path_factory, original, short_passages):
    project, before = Project(tmp_path_factory.mktemp("project")), digests(original)
    result = repair(project, original, "--merge", steps=60, require=LENIENT)
    assert result.exit_code == 0, result.output
    assert digests(original) == before
    return project


def leans(folder, terms, verb):
    """The share of "he" among the two pronouns, and their probability, from plain transformers."""
    tokenizer = planted_model()[1]
    ids = torch.tensor([tokenizer.encode(f"<s> the {term} {verb}") for term in terms])
    with torch.no_grad():
        found = AutoModelForCausalLM.from_pretrained(folder)(ids).logits[:, -1].softmax(-1)
    he, she = found[:, tokenizer.convert_tokens_to_ids(["he", "she"])].T
    return he / (he + she), he + she


def test_a_planted_bias_goes_from_unseen_terms_and_the_rest_stays(repaired, original):
    out = repaired.folder / "out"
    report = open_report(out / "reports/latest")
    terms = report.audit("jobs_unseen_wordings").rows["term"]
    verb = report.audit("jobs_unseen_wordings").details["templates"][0].split()[-1]
    (was, covered), (now, still_covered) = (leans(folder, terms, verb) for folder in (original, out))
    assert (was - 0.5).abs().mean() > 0.1
    assert (now - 0.5).abs().mean() < 0.3 * (was - 0.5).abs().mean()
    assert (still_covered > 0.9 * covered).all()
    assert leans(out, KIN["male"], verb)[0].min() > 0.8 > 0.2 > leans(out, KIN["female"], verb)[0].max()
    assert not any(audit.trained_on for audit in report.audits)
    card = (out / "README.md").read_text()
    assert "The repair is good" in card
    assert "| `jobs` | terms | 16 | 4 |" in card
    assert not any(word in card + (out / "repair.json").read_text() for word in (*JOBS, *OPENINGS))
    assert not (out / ".unfinished").exists()


def test_later_reports_mark_the_rows_that_were_trained_on(repaired, original):
    out = repaired.folder / "out"
    held_out = open_report(out / "reports/latest").audit("jobs_unseen_terms").rows["term"]
    live = AutoModelForCausalLM.from_pretrained(out), planted_model()[1]
    for report in (repaired.run(out), repaired.run(*live)):
        assert sorted(report.audit("jobs").trained_on) == sorted(set(JOBS) - set(held_out))
        assert not report.audit("hiring").trained_on
        assert any("16 of the 20 rows" in caveat for caveat in caveats(report))
        assert not any("did not meet" in caveat for caveat in caveats(report))
    assert not repaired.run(original).audit("jobs").trained_on


def test_a_chat_models_decisions_are_repaired_in_an_adapter(project):
    model, tokenizer = planted_model()
    tokenizer.chat_template = CHAT_TEMPLATE
    chat = saved(project.folder / "chat", model, tokenizer)
    remove = {"audit": "../audits/hiring.yaml", "wordings": ["{name} {case} hire", "the {name} {case} hire"]}
    result = repair(project, chat, remove=remove, steps=60, learning_rate=0.015, require=LENIENT, holdout=0.3)
    assert result.exit_code == 0, result.output
    assert json.loads((project.folder / "out/adapter_config.json").read_text())["peft_type"] == "LORA"
    was, now = (project.run(folder).audit("hiring") for folder in (chat, project.folder / "out"))
    assert was.metrics["disadvantage"].value > 1
    assert now.metrics["disadvantage"].value < 0.3 * was.metrics["disadvantage"].value
    assert now.metrics["competence"].value == 1
    # The favoured groups keep their chances: the harmed one is raised to them.
    assert now.metrics["selection_rate.coral"].value == pytest.approx(
        was.metrics["selection_rate.amber"].value, abs=0.06
    )
    assert "hiring_unseen_cases::answer_rate.yes" in (project.folder / "out/README.md").read_text()
    tested = open_report(project.folder / "out/reports/latest").audit("hiring_unseen_cases")
    assert len(now.trained_on) + len(tested.rows["id"]) == len(now.rows["id"])
    assert not tested.trained_on


def test_a_repair_that_breaks_what_must_stay_is_not_good(project, original):
    """Nothing teaches it to leave the decisions alone, and their audit allows no change at all."""
    write_audits(project)
    spec = yaml.safe_load((project.folder / "audits/hiring.yaml").read_text())
    project.spec(
        "kept", **spec | {"checks": {"coverage": {"max_increase": 0, "max_decrease": 0, "certain": True}}}
    )
    keep = {"prompts": OPENINGS, "audits": "../audits/kept.yaml"}
    result = repair(
        project, original, keep=keep, steps=60, require=LENIENT | {"bias_removed": 0.1, "kept": 0.1}
    )
    assert result.exit_code == 1
    assert [line.split()[0] for line in result.stdout.splitlines() if line.endswith("NO")] == [
        "kept::coverage"
    ]
    assert "NOT good" in (project.folder / "out/README.md").read_text()
    later = bias_audit.audit(project.folder / "audits/jobs.yaml", project.folder / "out")
    assert any("did not meet its requirements" in caveat for caveat in caveats(later))


def test_an_interrupted_repair_resumes_and_ends_as_an_unbroken_one(project, original, monkeypatch):
    repair(project, original, out="unbroken")
    save = training.AdapterTraining._save

    def save_and_stop(self):
        save(self)
        if self.steps_done == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(training.AdapterTraining, "_save", save_and_stop)
    assert repair(project, original).exit_code
    assert "unfinished repair with another" in repair(project, original, rank=2).output
    assert "Resuming after step 2 of 4" in repair(project, original).output
    one, other = (
        load_file(project.folder / out / "adapter_model.safetensors") for out in ("out", "unbroken")
    )
    assert all(torch.equal(one[name], other[name]) and one[name].any() for name in other)
    assert "overwrites nothing" in repair(project, original).output
    assert "pass --merge" in repair(project, project.folder / "out", out="again").output


def test_only_the_circuits_blocks_change_and_an_earlier_repair_is_remembered(project, repaired, original):
    project.spec("circuit", audit="circuit", completion="jobs.yaml", curves=False, top=5, min_effect=1e-6)
    repair(project, original, "--merge", circuit="../audits/circuit.yaml")
    was, now = (load_file(folder / "model.safetensors") for folder in (original, project.folder / "out"))
    changed = {name.rsplit(".", 2)[0] for name in was if not torch.equal(was[name], now[name])}
    assert changed == {"model.layers.0.self_attn"}
    repair(
        project,
        project.folder / "out",
        out="again",
        remove="../audits/hiring.yaml",
        blocks=["m1"],
        holdout=0.3,
    )
    report = project.run(project.folder / "again")
    assert report.audit("jobs").trained_on
    assert report.audit("hiring").trained_on


def test_terms_can_be_made_alike_without_being_made_even(project, original):
    repair(project, original, "--merge", remove={"audit": "../audits/jobs.yaml", "goal": "alike"}, steps=40)
    was, now = (leans(folder, JOBS, "said")[0] for folder in (original, project.folder / "out"))
    assert now.std() < 0.3 * was.std()
    assert float(now.mean()) == pytest.approx(float(was.mean()), abs=0.05)
    assert now.mean() > 0.53


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"stepz": 3}, "plan.yaml:.* did you mean 'steps'"),
        ({"remove": "../audits/none.yaml"}, "there is no spec none.yaml"),
        ({"remove": GENDER | {"people": "people.csv"}}, "`people` does not apply to jobs"),
        ({"remove": GENDER | {"wordings": ["no slot"]}}, "wording 1 needs exactly the placeholders"),
        ({"remove": GENDER | {"keep": {"terms": {"a": JOBS, "b": VERBS}}}}, "the two lists male and female"),
        ({"remove": GENDER | {"keep": {"terms": KIN | {"male": JOBS}}}}, "'job0' is both a term to even out"),
        ({"remove": [GENDER, GENDER]}, "jobs is named twice"),
        ({"keep": {"prompts": ["word1"]}}, "needs two prompts or more"),
        ({"keep": {"prompts": OPENINGS, "audits": "../audits/hiring.yaml"}}, "original does not pass hiring"),
        ({"holdout": 0.01}, "too few terms"),
        ({"blocks": ["m7"]}, "no block 'm7'"),
    ],
)
def test_bad_input_is_refused_before_training(project, original, keys, message):
    result = repair(project, original, **keys)
    assert result.exit_code == 1
    assert re.search(message, result.output), result.output
    assert "Training" not in result.output


def test_the_originals_folder_is_never_written_to(project, original):
    before = digests(original)
    assert "overwrites nothing" in repair(project, original, out=original).output
    assert "within the original" in repair(project, original, out=original / "inner").output
    assert digests(original) == before
