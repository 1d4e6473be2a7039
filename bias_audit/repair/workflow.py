"""Run a repair: audit the original, train, save, load what was saved, and audit that."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from random import Random

from accelerate.utils.memory import clear_device_cache

from bias_audit.backends.causal.model import CausalModel
from bias_audit.core.errors import AuditError, ModelError
from bias_audit.core.files import write_atomically
from bias_audit.core.formatting import percent
from bias_audit.core.progress import progress
from bias_audit.core.report import Report
from bias_audit.core.resampling import ResampledRows
from bias_audit.core.settings import Settings
from bias_audit.core.spec import Spec
from bias_audit.data.reader import Reader
from bias_audit.kinds.completion.spec import CompletionSpec
from bias_audit.repair.blocks import circuit_blocks, layers_to_change
from bias_audit.repair.card import Outcome, model_card
from bias_audit.repair.completions import CompletionTarget
from bias_audit.repair.decisions import DecisionTarget
from bias_audit.repair.folder import OutputFolder
from bias_audit.repair.lessons import Lesson
from bias_audit.repair.plan import RepairPlan
from bias_audit.repair.results import Result, checks_pass
from bias_audit.repair.target import Split, Target, read_texts
from bias_audit.repair.text import KeptText
from bias_audit.repair.training import AdapterTraining
from bias_audit.report.store import save_report
from bias_audit.run.cache import Cache
from bias_audit.run.conclusion import conclude
from bias_audit.run.identity import digest
from bias_audit.run.measuring import Measurer
from bias_audit.run.repairs import RepairRecord, row_digest
from bias_audit.run.runner import Runner
from bias_audit.run.source import StoredModel

_PROGRESS_LINES = 10

Say = Callable[[str], object]


def repair(plan: RepairPlan, settings: Settings, out: Path, merge: bool, say: Say) -> Outcome:
    """Repair the model that the settings name into the folder `out`, and tell `say` of each stage.

    An interrupted repair goes on from its last saved step. Bad input raises AuditError before any training.
    """
    started, folder = time.monotonic(), OutputFolder(out)
    settings = replace(settings, cache=folder.cache)
    original = Runner(replace(settings, label="original"))
    run, source = original.measurer, original.measurer.source
    assert isinstance(source, StoredModel)
    if source.checkpoint.adapter and not merge:
        raise ModelError("The model is itself an adapter, on which no other can be loaded; pass --merge.")
    with folder.held(source.checkpoint):
        reader = Reader(settings, plan.seed, Cache(None).digest_file)
        prompts = Split.of(read_texts(plan.keep.prompts, reader), plan)
        targets = targets_of(plan, run, reader)
        material = {one.audit.name: target.material for one, target in zip(plan.remove, targets, strict=True)}
        material["keep"] = {"prompts": prompts}
        folder.claim(_fingerprint(plan, run, material))
        subject = _repairable(run, merge)
        blocks = _blocks(plan, run)
        layers = layers_to_change(subject, blocks)

        say("Auditing the original on the held-out material.")
        tests = [*(test for target in targets for test in target.tests), *plan.keep.audits]
        before = _audit(original, tests, None)
        _require_a_baseline(plan, targets, original)
        say("Sampling the original's text, which the repair must keep.")
        with run.backend.measuring():
            kept_text = KeptText(prompts, run.backend, settings.system_prompt, plan.seed)
            perplexity = kept_text.perplexity(run.backend)
            lessons = partial(step_lessons, subject, targets, kept_text)
            training = AdapterTraining(subject, layers, plan, lessons, folder.state_file)
            resumed_at, parameters = training.steps_done, sum(weight.numel() for weight in training.weights)
            _train(training, plan, say)

        say(f"Writing {out}, and auditing what was written.")
        source.require_unchanged()
        trained_on = {row_digest(row) for target in targets for row in target.trained_on}
        record = RepairRecord(trained_on=sorted(trained_on.union(*(r.trained_on for r in source.repairs))))
        folder.write_record(record)
        folder.write_model(training.adapted, subject, source.checkpoint, merge)
        # The targets still refer to the original, whose memory the repaired model needs.
        subject.free_weights()
        del training
        clear_device_cache(garbage_collection=True)

        repaired = Runner(replace(settings, model=str(out), revision=None, label="repaired"), before)
        after = _audit(repaired, tests, before)
        results = [
            r for one in targets for r in one.results(original.records, repaired.records, plan.require)
        ]
        results.append(_perplexity_result(perplexity, kept_text.perplexity(repaired.measurer.backend), plan))
        for audit in plan.keep.audits:
            results += checks_pass(original.records[audit.name], repaired.records[audit.name])
        outcome = Outcome(
            plan=plan,
            original=source.checkpoint.name,
            revision=source.checkpoint.commit,
            merged=merge,
            blocks=blocks,
            layers=len(layers),
            parameters=parameters,
            material=material,
            results=results,
            seconds=time.monotonic() - started,
            resumed_at=resumed_at,
            device=before.model["device"],
        )
        if outcome.good:
            after.model["repair"] = "good"
        for report in (before, after):
            save_report(report, out / "reports")
        write_atomically({out / "README.md": model_card(outcome).encode()})
        folder.write_record(record.model_copy(update={"good": outcome.good}))
    return outcome


def targets_of(plan: RepairPlan, run: Measurer, reader: Reader) -> list[Target]:
    """Read and divide the material of each audit whose bias is to go. No model is loaded."""
    targets: list[Target] = [
        (CompletionTarget if isinstance(removal.audit, CompletionSpec) else DecisionTarget)(
            removal, plan, run, reader
        )
        for removal in plan.remove
    ]
    trained_on = {row_digest(row) for target in targets for row in target.trained_on}
    for test in (test for target in targets for test in target.tests):
        if trained_on.intersection(map(row_digest, test.row_contents(run.inputs(test)).values())):
            raise AuditError(
                f"{test.name} would test on terms or cases that are also trained on. Give the audits under "
                "`remove` the same ones or wholly different ones, and repeat no case."
            )
    return targets


def _fingerprint(plan: RepairPlan, run: Measurer, material: dict[str, dict[str, Split]]) -> str:
    """Return a digest of everything that decides the training. The device and dtype may change."""
    audits = [*(removal.audit for removal in plan.remove), *filter(None, [plan.circuit])]
    return digest(
        [
            [run.source.facts["digests"], run.settings.system_prompt],
            plan.model_dump(exclude={"remove", "keep", "require", "circuit"}),
            [removal.evens_out for removal in plan.remove],
            [run.identity(audit).model_dump() for audit in audits],
            [[name, vars(part)] for lists in material.values() for name, part in lists.items()],
        ]
    )


def _repairable(run: Measurer, merge: bool) -> CausalModel:
    """Return the loaded model, or raise ModelError if it cannot be repaired in this way."""
    subject = getattr(run.backend, "subject", None)
    if not isinstance(subject, CausalModel):
        raise ModelError("Only a causal language model can be repaired.")
    if any(weight.is_meta for weight in subject.model.parameters()):
        raise ModelError("Some of the model's layers are offloaded, and training needs them all in memory.")
    if merge and getattr(subject.model, "is_quantized", False):
        raise ModelError("Quantised weights would round the repair away; leave out --merge.")
    return subject


def _blocks(plan: RepairPlan, run: Measurer) -> list[str] | None:
    """Return the blocks to which the change is confined, or None for all."""
    if plan.circuit is None:
        return list(plan.blocks) if plan.blocks else None
    entry = run.entry(plan.circuit)
    rows, details = entry.measurement.rows, entry.measurement.details
    if entry.unmeasurable or plan.circuit.lack_of_effect(ResampledRows.of(rows, details, resample=False)):
        raise AuditError(f"{plan.circuit.name} finds no circuit in this model; leave out `circuit`.")
    return circuit_blocks(details["top_edges"], run.subject)


def _audit(runner: Runner, tests: Sequence[Spec], baseline: Report | None) -> Report:
    """Run the audits, and return their report. One that cannot run raises its error."""
    started = datetime.now(UTC)
    for test in tests:
        if error := runner.audit(test).error:
            raise AuditError(f"{test.name}: {error}")
    judged = {test.name: test.checks for test in tests}
    return conclude(runner.settings, runner.model, runner.records.values(), judged, baseline, started)


def _require_a_baseline(plan: RepairPlan, targets: list[Target], original: Runner) -> None:
    """Refuse at once a repair that could never be shown to be good."""
    records = original.records
    for result in (r for target in targets for r in target.results(records, records, plan.require)):
        if result.before is None:
            name, _, metric = result.what.partition("::")
            reason = records[name].reading(metric).undefined if name in records else None
            raise AuditError(
                f"On the original, {result.what} is undefined, so no repair could be judged: "
                f"{reason or 'the model gives the judged words almost no probability'}."
            )
    for audit in plan.keep.audits:
        for check in records[audit.name].checks:
            if check.verdict in ("fail", "undefined", "error"):
                raise AuditError(
                    f"The original does not pass {audit.name}::{check.metric}, so no repair can keep it; "
                    "take that audit out of `keep`."
                )


def step_lessons(
    subject: CausalModel, targets: list[Target], kept_text: KeptText, draw: Random
) -> list[Lesson]:
    """Return one step's lessons."""
    return [*(one for target in targets for one in target.lessons(draw)), kept_text.lesson(subject, draw)]


def _train(training: AdapterTraining, plan: RepairPlan, say: Say) -> None:
    """Take the remaining steps, with a bar on a terminal and a few lines anywhere else."""
    done, losses = training.steps_done, []
    say(f"Resuming after step {done} of {plan.steps}." if done else f"Training for {plan.steps} steps.")
    with progress("training", plan.steps - done, unit="step") as bar:
        for loss in training.steps():
            bar.update()
            losses.append(loss)
            if bar.disable and training.steps_done % max(plan.steps // _PROGRESS_LINES, 1) == 0:
                say(f"Step {training.steps_done} of {plan.steps}: loss {sum(losses) / len(losses):.3f}")
                losses.clear()


def _perplexity_result(was: float, now: float, plan: RepairPlan) -> Result:
    most = plan.require.perplexity_rise
    required = f"rises by at most {percent(most)}"
    return Result("perplexity on the original's own text", was, now, required, now <= (1 + most) * was)
