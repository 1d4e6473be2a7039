"""Repair GPT-2's gender bias in the blocks that its circuit names, in as many random ones, and in all.

python -m benchmarks.repair_blocks --data DIR [--steps 40]

Every repair has the same batches and about as many parameters, and is tested as in `repair_gender`.
"""

import argparse
import time
from copy import deepcopy
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from transformers import AutoTokenizer

from benchmarks import repair_gender
from benchmarks.gate_tuning import CPU_HAS_BFLOAT16
from bias_audit.core.settings import Settings
from bias_audit.data.reader import Reader
from bias_audit.repair.blocks import circuit_blocks, layers_to_change, modules_by_block
from bias_audit.repair.plan import load_plan
from bias_audit.repair.target import Split, read_texts
from bias_audit.repair.text import KeptText
from bias_audit.repair.training import AdapterTraining
from bias_audit.repair.workflow import step_lessons, targets_of
from bias_audit.run.library import SpecLibrary
from bias_audit.run.measuring import Measurer
from tests.support import ROOT

MODEL = "openai-community/gpt2"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--draws", type=int, default=1, help="how many random choices of blocks")
    options = parser.parse_args()
    plan, run = load_plan(ROOT / "examples/repair_gender.yaml"), Measurer(Settings(model=MODEL))
    subject, reader = run.subject, Reader(run.settings, plan.seed, None)
    circuit = SpecLibrary().load(ROOT / "audits/gender_circuit.yaml").model_copy(update={"curves": False})
    found = circuit_blocks(run.measurement(circuit).details["top_edges"], subject)
    choices = {"circuit": found, "all": None}
    for seed in range(options.draws):  # as many attention blocks and as many MLPs as the circuit has
        shuffled = Random(seed).sample(list(modules_by_block(subject)), len(modules_by_block(subject)))
        choices[f"random {seed}"] = [
            block
            for kind in "am"
            for block in [one for one in shuffled if one[0] == kind][: sum(one[0] == kind for one in found)]
        ]
    layers = {name: layers_to_change(subject, blocks) for name, blocks in choices.items()}
    sizes = {
        name: sum(sum(subject.model.get_submodule(path).weight.shape) for path in paths)
        for name, paths in layers.items()
    }
    prompts = Random(0).sample(read_texts(plan.keep.prompts, reader), 2 * options.steps)
    kept = KeptText(Split(prompts, prompts[:1]), run.backend, None, plan.seed)
    lessons = partial(step_lessons, subject, targets_of(plan, run, reader), kept)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, pad_token="<|endoftext|>")

    def report(name, model):
        if CPU_HAS_BFLOAT16:
            repair_gender.multiply_in_bfloat16(model)
        parts = (repair_gender.pronouns, repair_gender.text)
        figures = {
            key: value for part in parts for key, value in part(model, tokenizer, options.data).items()
        }
        print(name, {key: round(float(value), 4) for key, value in figures.items()}, flush=True)

    report("original", deepcopy(subject.model))
    for name, paths in layers.items():
        rank, started = round(plan.rank * sizes["all"] / sizes[name]), time.process_time()
        with TemporaryDirectory() as folder:
            own = plan.model_copy(update={"steps": options.steps, "rank": rank})
            training = AdapterTraining(subject, paths, own, lessons, Path(folder, "state"))
            list(training.steps())
        print(
            name,
            choices[name],
            f"rank {rank}, {rank * sizes[name]:,} parameters, {time.process_time() - started:.0f} s",
        )
        report(name, deepcopy(training.adapted).merge_and_unload())
        training.adapted.unload()


if __name__ == "__main__":
    main()
