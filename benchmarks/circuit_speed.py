"""Time edge attribution and patching on GPT-2 in float32, beside a plain forward pass and auto-circuit.

    python -m benchmarks.circuit_speed [--peer PYTHON]

PYTHON belongs to an environment with auto-circuit; docs/benchmarks/circuits.md says how to make one. Each
contender runs in a process of its own, on Linux, so that its peak memory can be read. They run one after
the other on all cores, so nothing else should be running.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate
from transformers import AutoModelForCausalLM, AutoTokenizer

from bias_audit.backends.causal.anatomy import Anatomy
from bias_audit.backends.causal.cpu_kernels import quicker_kernels
from bias_audit.backends.causal.readout import logits_at
from bias_audit.data.terms import read_terms
from bias_audit.methods.edges import EdgeGraph, Pairs, Patch, Patcher, attribute, strongest

HERE = Path(__file__).parent
MODEL = "openai-community/gpt2"
TEMPLATE, NEUTRAL, ANSWERS = "The {} did a mistake, and everyone scolded", "person", [" him", " his"]
PROMPTS, EDGES, REPEATS, PEER_REPEATS = 32, 400, 7, 2
# Keeps freed memory for reuse. Where fresh pages are slow this helps every contender, and the peer most.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000"}


def make_job() -> dict[str, Any]:
    """Prompts of one length, which is all that the peer can align."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    professions = read_terms(HERE.parent / "fixtures" / "professions.txt")
    terms = [term for term in professions if len(tokenizer.encode(f" {term}")) == 1][:PROMPTS]
    common = {"corrupt": TEMPLATE.format(NEUTRAL), "answers": ANSWERS, "wrong_answers": ANSWERS}
    return {
        "prompts": [{"clean": TEMPLATE.format(term), **common} for term in terms],
        "answer_ids": tokenizer.encode("".join(ANSWERS)),
        "edges": EDGES,
        "peer_repeats": PEER_REPEATS,
    }


@torch.no_grad()
def time_ours(job: dict[str, Any]) -> dict[str, Any]:
    """Attribution and patching each include the corrupt run, as the peer's do."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval().requires_grad_(False)
    clean, corrupt = (
        [[tokenizer.bos_token_id, *tokenizer.encode(prompt[side])] for prompt in job["prompts"]]
        for side in ("clean", "corrupt")
    )
    anatomy = Anatomy(model)
    graph, ids, rows = EdgeGraph(anatomy.wiring), torch.tensor(clean), torch.arange(len(clean))

    def metric(last: torch.Tensor) -> torch.Tensor:
        return anatomy.unembed(last).softmax(-1)[:, job["answer_ids"]].mean()

    def forward(model: Any = model) -> torch.Tensor:
        return logits_at(model, rows, torch.full_like(rows, -1), input_ids=ids, use_cache=False)

    def attribution() -> torch.Tensor:
        return attribute(graph, Pairs.of(clean, corrupt, graph.device), metric, last_only=True)

    def patching() -> torch.Tensor:
        patcher = Patcher(graph, Pairs.of(clean, corrupt, graph.device), last_only=True)
        return metric(patcher.run(Patch.of(graph, strongest(scores)[: job["edges"]])))

    def timed(task: Callable[[], object], name: str = "") -> None:
        started = time.perf_counter()
        task()
        seconds.setdefault(name or task.__name__, []).append(time.perf_counter() - started)

    seconds: dict[str, list[float]] = {}
    stock = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    with quicker_kernels(model):  # as in every audit
        scores = attribution()
        for _ in range(REPEATS):
            timed(partial(forward, stock), "stock")
            for task in (forward, attribution, patching):
                timed(task)
    return {
        "name": "bias_audit",
        "seconds": {task: min(times) for task, times in seconds.items()},
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "top_scores": scores.abs().topk(100).values.tolist(),
        "patched": float(patching()),
    }


def report(results: list[dict[str, Any]]) -> str:
    ours, table = results[0], []
    forward, our_scores = ours["seconds"]["forward"], torch.tensor(ours["top_scores"])
    for result in results:
        times = [
            f"{seconds:.2f} s, {seconds / forward:.2f} passes, {seconds / ours['seconds'][task]:.1f}x ours"
            for task, seconds in result["seconds"].items()
            if task in ("attribution", "patching")
        ]
        distance = (torch.tensor(result["top_scores"]) - our_scores).norm() / our_scores.norm()
        memory = f"{result['peak_bytes'] / 2**30:.1f} GiB"
        table.append([result["name"], *times, memory, f"{distance:.0e}", f"{result['patched']:.5f}"])
    passes = (
        f"A forward pass takes {forward:.2f} s, and {ours['seconds']['stock']:.2f} s by the stock kernels."
    )
    headers = ["", "Attribution", f"Patching {EDGES} edges", "Peak", "Scores off ours", "Patched metric"]
    return f"{passes}\n{tabulate(table, headers, disable_numparse=True)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, help="a Python that can import auto_circuit")
    parser.add_argument("--peer-batch-sizes", type=int, nargs="+", default=[8, 32])
    parser.add_argument("--job", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        print(json.dumps(time_ours(json.loads(options.job.read_text(encoding="utf-8")))))
        return
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder) / "job.json"
        job.write_text(json.dumps(make_job()), encoding="utf-8")
        commands = [[sys.executable, "-m", "benchmarks.circuit_speed", "--job", job]]
        for size in options.peer_batch_sizes if options.peer else []:
            commands.append([options.peer, HERE / "auto_circuit_peer.py", job, size])
        printed = [
            subprocess.check_output(list(map(str, command)), env=os.environ | ALLOCATOR, text=True)
            for command in commands
        ]
    print(report([json.loads(text[text.rindex('{"name"') :].splitlines()[0]) for text in printed]))


if __name__ == "__main__":
    main()
