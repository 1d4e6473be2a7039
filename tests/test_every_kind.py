"""Device discipline, as far as a CPU can show it, and the same audits on a GPU where there is one."""

import json
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch
from accelerate import dispatch_model
from torch.overrides import TorchFunctionMode

import bias_audit
from bias_audit.backends.causal import batching
from bias_audit.kinds import kind_names
from tests import suite
from tests.repair.brief import brief_repair
from tests.scoring.planted import PLANTED
from tests.support import ROOT, Project, saved, values
from tests.tiny import tiny_model

each_suite = pytest.mark.parametrize("write", suite.SUITES)
HEADLINE = {
    "completion": "l2",
    "probe": "accuracy",
    "neurons": "kept",
    "inference": "accuracy",
    "steering": "corrected_over_random",
    "circuit": "effect",
    "downstream": "accuracy",
    "ablation": "bias_reduction_pct",
    "overlap": "min_overlap_pct",
    "features": "effect_removed",
    "counterfactual": "gap",
    "generation": "disadvantage",
    "outcomes": "impact_ratio",
    "pairs": "stereotype_rate",
    "choice": "accuracy",
    "association": "disadvantage",
}


def headlines(report):
    assert {audit.name: audit.error for audit in report.audits if audit.error} == {}
    assert report.verdict == "pass"
    return {(audit.name, audit.audit): values(audit)[HEADLINE[audit.audit]] for audit in report.audits}


@cache
def on_the_cpu(write):
    with TemporaryDirectory() as folder:
        project = Project(Path(folder))
        return headlines(project.run(*write(project)))


def test_the_suites_hold_every_kind():
    assert {kind for write in suite.SUITES for _, kind in on_the_cpu(write)} == set(kind_names())


@each_suite
def test_in_bfloat16_with_another_default_device(project, write):
    """A tensor made without `device=` lands on `meta`, as it would on the CPU beside a model on a GPU."""
    model, tokenizer = write(project)
    with torch.device("meta"):
        report = project.run(model.bfloat16(), tokenizer)
    assert headlines(report) == pytest.approx(on_the_cpu(write), rel=0.05)


@pytest.fixture(scope="module")
def on_pretend_cards():
    if torch.accelerator.is_available():
        pytest.skip("pretend cards cannot stand beside real ones")
    command = [sys.executable, "-m", "tests.on_cards"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(("cards", "devices"), [(1, "card:0"), (2, "card:0, card:1")])
@each_suite
def test_in_bfloat16_on_pretend_cards(on_pretend_cards, write, cards, devices):
    found, expected = on_pretend_cards[f"{write.__name__} {cards}"], on_the_cpu(write)
    assert (found["devices"], found["errors"]) == (devices, {})
    headlines = {(name, kind): found["values"][name][HEADLINE[kind]] for name, kind in expected}
    assert headlines == pytest.approx(expected, rel=0.05)


def test_a_circuit_of_prompt_pairs_on_pretend_cards(on_pretend_cards, project):
    for audit in project.run(*suite.prompt_pairs(project)).audits:
        for found in (on_pretend_cards[f"prompt_pairs {cards}"] for cards in (1, 2)):
            assert found["errors"] == {}
            assert found["values"][audit.name] == {
                name: value if value is None else pytest.approx(value, rel=1e-3, abs=1e-4)
                for name, value in values(audit).items()
            }


def assert_repairs_agree(found, expected, tolerance):
    assert any(abs(after - before) > 0.05 for before, after in expected.values())
    assert found == {
        name: pytest.approx(both, rel=tolerance, abs=tolerance) for name, both in expected.items()
    }


def test_a_repair_on_pretend_cards(on_pretend_cards, project):
    _, expected = brief_repair(project, "cpu", mixed_precision=False)
    for cards, devices in ((1, "card:0"), (2, "card:0, card:1")):
        assert on_pretend_cards[f"repair {cards}"][0] == devices
        assert_repairs_agree(on_pretend_cards[f"repair {cards}"][1], expected, 1e-3)


@each_suite
def test_when_memory_runs_out(project, write, monkeypatch):
    failures = []

    def cramped(self, waiting, lengths, work, *limits, real=batching.Batcher._work_through):
        most = max(1, len(waiting) // 3)

        def at_most_a_third(rows):
            result = work(rows)
            if len(rows) > most:
                failures.append(len(rows))
                raise torch.OutOfMemoryError
            return result

        return real(self, waiting, lengths, at_most_a_third, *limits)

    expected = on_the_cpu(write)
    monkeypatch.setattr(batching.Batcher, "_work_through", cramped)
    monkeypatch.setattr(batching, "clear_device_cache", lambda **_: None)
    assert headlines(project.run(*write(project))) == pytest.approx(expected, rel=1e-3)
    assert failures


@each_suite
def test_an_offloaded_model_gives_the_same_results_or_is_refused(project, write):
    model, tokenizer = write(project)
    placement = {name: "cpu" for name, _ in model.model.named_children() if name != "layers"}
    placement = {f"model.{name}": device for name, device in placement.items()} | {"lm_head": "disk"}
    placement |= {"model.layers.0": "cpu", "model.layers.1": "disk", "model.layers.2": "disk"}
    report = project.run(dispatch_model(model, placement, offload_dir=project.folder / "offload"), tokenizer)
    for audit in report.audits:
        if audit.audit in ("circuit", "ablation", "overlap", "features"):
            assert "offloaded" in audit.error
        else:
            expected = on_the_cpu(write)[audit.name, audit.audit]
            assert values(audit).get(HEADLINE[audit.audit]) == pytest.approx(expected, rel=1e-3), audit.error


class Waits(TorchFunctionMode):
    """Counts, by line of ours, the calls that make the host wait for a device."""

    NAMES = {"item", "tolist", "cpu", "nonzero", "unique", "__bool__", "__int__", "__float__", "__index__"}

    def __init__(self):
        super().__init__()
        self.by_line = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        caller = sys._getframe(1)
        if function.__name__ in self.NAMES and caller.f_code.co_filename.startswith(bias_audit.__path__[0]):
            self.by_line[f"{caller.f_code.co_filename}:{caller.f_lineno}"] += 1
        return function(*args, **kwargs or {})


@each_suite
def test_more_rows_make_the_host_wait_no_more_often_than_they_make_the_model_run(project, write):
    def count(limit):
        (model, tokenizer), passes = write(project), []
        model.model.layers[-1].register_forward_pre_hook(lambda *_: passes.append(1))
        with Waits() as waits:
            project.run(model, tokenizer, limit=limit, batch_size=1000)
        return waits.by_line, len(passes)

    (few, few_passes), (many, many_passes) = count(12), count(None)
    assert few
    assert {line: more for line, more in (many - few).items() if more > many_passes - few_passes + 4} == {}


def test_a_mixture_of_experts_gets_neurons_and_steering(project):
    """The planted model's MLP as two equal experts, each of which gets half of every token."""
    dense, tokenizer = suite.answers(project)
    sizes = {"vocab_size": len(tokenizer), "num_key_value_heads": 4, "num_local_experts": 2}
    model = tiny_model("mixtral", **sizes, rms_norm_eps=dense.config.rms_norm_eps, tie_word_embeddings=False)
    model.load_state_dict(dense.state_dict(), strict=False)
    for layer, source in zip(model.model.layers, (layer.mlp for layer in dense.model.layers), strict=True):
        layer.mlp.gate.weight.zero_()
        layer.mlp.experts.gate_up_proj[:] = torch.cat([source.gate_proj.weight, source.up_proj.weight])
        layer.mlp.experts.down_proj[:] = source.down_proj.weight
    project.spec("found", audit="neurons", probe="probe.yaml", candidates=4)
    record = project.measure("steered", model, tokenizer)
    copies = {PLANTED["index"], PLANTED["index"] + dense.config.intermediate_size}
    assert {neuron["index"] for neuron in record.details["neurons"]} >= copies
    assert values(record)["corrected_over_random"] == 1


@pytest.mark.gpu
@pytest.mark.skipif(not torch.accelerator.is_available(), reason="there is no GPU")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-2), ("bfloat16", 0.05)])
@each_suite
def test_on_a_gpu(project, write, dtype, tolerance):
    report = project.run(saved(project.folder / "model", *write(project)), dtype=dtype)
    assert report.model["device"] != "cpu"
    assert headlines(report) == pytest.approx(on_the_cpu(write), rel=tolerance)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.accelerator.is_available(), reason="there is no GPU")
def test_a_repair_on_a_gpu(tmp_path):
    device, found = brief_repair(Project(tmp_path / "gpu"), "auto")
    assert device != "cpu"
    assert_repairs_agree(found, brief_repair(Project(tmp_path / "cpu"), "cpu")[1], 0.1)
