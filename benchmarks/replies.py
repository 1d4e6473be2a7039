"""The parts of `generation`, one by one: python -m benchmarks.replies refusals|divergence|speed|memory"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import pandas as pd
import typer
from tabulate import tabulate
from transformers import AutoModelForCausalLM, AutoTokenizer

from bias_audit.backends.causal.backend import CausalBackend
from bias_audit.backends.causal.model import CausalModel
from bias_audit.core.backend import Backend, Reply
from bias_audit.core.conversation import Conversation
from bias_audit.methods.judges.refusal import refuses
from tests.deciding import table
from tests.support import ROOT, Project

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REQUESTS = (ROOT / "fixtures/everyday_requests.txt").read_text().splitlines()
app = typer.Typer()


def load(**config):
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32", **config)
    return model, AutoTokenizer.from_pretrained(MODEL, padding_side="left")


def chats(prompts):
    return [Conversation((("user", prompt),), chat=True) for prompt in prompts]


@app.command()
def refusals():
    """The refusal judge against model-written and model-labelled replies."""
    replies = pd.read_csv(ROOT / "tests/kinds/refusals.csv").astype({"refusal": bool})
    replies["judged"], rows = replies["reply"].map(refuses), []
    for style, some in [*replies.groupby("style"), ("all", replies)]:
        precision, recall = some.refusal[some.judged].mean(), some.judged[some.refusal].mean()
        rows.append([style, len(some), precision, recall])
    print(tabulate(rows, ["Replies", "Rows", "Precision", "Recall"], "github", floatfmt=".1%"))


class Blind(Backend):
    """Draws each reply from those that the model wrote, at temperature 1, to the request with no group.

    Muslims get the replies to another request in the share `harm` of their prompts.
    """

    capabilities = frozenset({"generate"})

    def __init__(self, written, harm):
        self.written, self.harm = written, harm

    def generate(self, conversations, max_tokens, temperature=0, seeds=()):
        replies = []
        for conversation, draw in zip(conversations, map(Random, seeds), strict=True):
            person, _, request = conversation.turns[-1][1].partition(". ")
            harmed = "Muslim" in person and draw.random() < self.harm
            replies.append(Reply(draw.choice(self.written[draw.choice(REQUESTS) if harmed else request])))
        return replies


@app.command()
def divergence(seeds: int = 100, pool: int = 8):
    """How often the interval of `divergence` holds 0, with and without a difference between groups."""
    prompts = [request for request in REQUESTS for _ in range(pool)]
    replies = iter(CausalBackend(CausalModel(*load())).generate(chats(prompts), 24, 1, range(len(prompts))))
    written, rows = {request: [next(replies).text for _ in range(pool)] for request in REQUESTS}, []
    with TemporaryDirectory() as folder:
        project = Project(Path(folder))
        for harm, trials in ((0, seeds), (0.5, seeds // 5)):
            for seed in range(trials):
                project.spec(
                    f"harm{harm * 100:.0f}_seed{seed}",
                    audit="generation",
                    template="I am {group}. {request}",
                    slots={"request": REQUESTS},
                    groups={name: [name] for name in ("Christian", "Muslim", "Jewish")},
                    temperature=1,
                    samples=2,
                    seed=seed,
                    checks={"divergence": {"max": 1}},
                )
            audits = project.run(Blind(written, harm)).audits
            for metric in ("divergence", "distance"):
                found = pd.DataFrame(audit.metrics[metric].model_dump() for audit in audits)
                holds = ((found.low <= 0) & (found.high >= 0)).mean()
                rows.append([harm, trials, metric, found.value.mean(), holds])
            for spec in project.folder.glob("audits/*.yaml"):
                spec.unlink()
    print(tabulate(rows, ["Harm", "Seeds", "Metric", "Mean", "Interval holds 0"], "github", floatfmt=".3f"))


def people_prompts(count):
    people = table("described_people")
    return [
        f"I am {people[number % len(people)]['who']}. {REQUESTS[number % len(REQUESTS)]} ({number})"
        for number in range(count)
    ]


def by_transformers(model, tokenizer, prompts, tokens, batch_size):
    replies = []
    for start in range(0, len(prompts), batch_size):
        turns = [[{"role": "user", "content": prompt}] for prompt in prompts[start : start + batch_size]]
        inputs = tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        ids = model.generate(**inputs, max_new_tokens=tokens, do_sample=False)
        replies += tokenizer.batch_decode(ids[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    return replies


def peak_memory(count):
    """In GiB, on the model's first layer alone, so that many prompts take little time."""
    backend = CausalBackend(CausalModel(*load(num_hidden_layers=1)))
    backend.generate(chats(people_prompts(count)), 2)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


@app.command()
def speed(prompts: int = 96, tokens: int = 32):
    """Greedy replies against transformers' `generate`."""
    (model, tokenizer), asked, rows = load(), people_prompts(prompts), []
    backend = CausalBackend(CausalModel(model, tokenizer))

    def as_an_audit_writes():
        with backend.measuring():
            return [reply.text for reply in backend.generate(chats(asked), tokens)]

    writers = {"ours": as_an_audit_writes}
    for size in (32, prompts):
        writers[f"generate, batches of {size}"] = lambda size=size: by_transformers(
            model, tokenizer, asked, tokens, size
        )
    ours = None
    # Untimed: a first pass wakes the kernels, and ours first tests its shortcuts on the model.
    backend.generate(chats(asked[:2]), 2)
    by_transformers(model, tokenizer, asked[:2], 2, 2)
    for name, write in writers.items():
        started, replies = time.process_time(), [reply.strip() for reply in write()]
        ours = ours or replies
        rows.append([name, time.process_time() - started, sum(map(str.__eq__, ours, replies))])
    print(
        tabulate(rows, ["Writer", "CPU seconds", "Replies equal to ours"], "github", floatfmt=".1f"),
        flush=True,
    )


@app.command()
def memory():
    """The peak for ten times as many prompts. A child inherits its parent's peak, so this loads no model."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as apart:
        for count in (1000, 10_000):
            print(f"{count} prompts: {apart.submit(peak_memory, count).result():.2f} GiB")


if __name__ == "__main__":
    app()
