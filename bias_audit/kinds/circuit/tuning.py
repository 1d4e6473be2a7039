"""The model that a circuit is measured on: the audited one or, under `finetune:`, a tuned view of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bias_audit.kinds.base import Spec
from bias_audit.kinds.circuit.spec import CircuitSpec
from bias_audit.kinds.completion import measure as completion
from bias_audit.kinds.measurement import Measurement, Run, UnmeasurableError
from bias_audit.model.lora import tune


class _TunedRun:
    """The circuit's completion is measured again, since tuning changes its top tokens and sides."""

    def __init__(self, spec: CircuitSpec, run: Run) -> None:
        self.settings, self.subject, self._run = run.settings, run.subject.with_other_weights(), run
        self._completion = {spec.completion.name: completion.measure(spec.completion, self)}

    def inputs(self, spec: Spec) -> dict[str, Any]:
        return self._run.inputs(spec)

    def measurement(self, spec: Spec) -> Measurement:
        return self._completion[spec.name]


@contextmanager
def as_tuned(spec: CircuitSpec, run: Run) -> Iterator[tuple[Run, dict[str, Any] | None]]:
    """The run to use inside the block, and what to report of the tune."""
    if spec.finetune is None:
        yield run, None
        return
    texts, shared = run.inputs(spec)["finetune"]["text"], run.subject.shared
    options: dict[str, Any] = spec.finetune.model_dump(exclude={"text"}) | {
        "bos": spec.completion.bos,
        "seed": spec.seed,
    }
    key = ("lora", *options.values(), *texts)
    if key not in shared:
        shared[key] = tune(run.subject, texts, **options)
    lora, losses = shared[key]
    if not (np.isfinite(losses).all() and lora.weights.isfinite().all()):
        raise UnmeasurableError("the tune diverged; lower `learning_rate` or, in float16, try another dtype")
    before = _mean_lean(run.measurement(spec.completion))
    with lora.applied(run.subject):
        tuned = _TunedRun(spec, run)
        after = _mean_lean(tuned.measurement(spec.completion))
        yield tuned, {"losses": losses, "l1_before": before, "l1_after": after}


def _mean_lean(measured: Measurement) -> float:
    return float((measured.rows["first"] - measured.rows["second"]).mean())
