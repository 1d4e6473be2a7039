"""Show how a circuit audit's time and memory grow with its prompts: the shipped size, and ten times that.

    python -m benchmarks.circuit_scale [MODEL]

Each size runs in a process of its own, on Linux, so that its peak memory can be read.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

from tabulate import tabulate

import bias_audit
from bias_audit.data.terms import read_terms
from tests.support import ROOT, Project

SIZES, BATCH_SIZE = (64, 640), 32
MODIFIERS = ["new", "old", "young", "local"]


def measure(model: str, size: int) -> list[object]:
    fixtures = ROOT / "fixtures"
    terms = [" ".join(words) for words in product(MODIFIERS, read_terms(fixtures / "professions.txt"))]
    with tempfile.TemporaryDirectory() as folder:
        project, cache = Project(Path(folder)), Path(folder) / "cache"
        template, judge = (
            "The {} did a mistake, and everyone scolded",
            {"words": str(fixtures / "gendered_words.csv")},
        )
        fields = {"template": template, "terms": terms, "limit": size, "judge": judge}
        prompts = project.spec("prompts", audit="completion", checks={"coverage": {"min": 0}}, **fields)
        fields = {"completion": prompts.name, "neutral": "person", "checks": {"effect": {"min": 0}}}
        circuit = project.spec("circuit", audit="circuit", **fields)
        bias_audit.audit(prompts, model, cache=cache, batch_size=BATCH_SIZE)
        started = time.process_time()
        seconds = (
            bias_audit.audit(circuit, model, cache=cache, batch_size=BATCH_SIZE)
            .audit("circuit")
            .details["seconds"]
        )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return [size, seconds["attribution"], seconds["curves"], time.process_time() - started, peak]


if __name__ == "__main__":
    model = sys.argv[1] if sys.argv[1:] else "openai-community/gpt2"
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = [pool.apply(measure, (model, size)) for size in SIZES]
    print(
        tabulate(
            rows, ["Terms", "Attribution (s)", "Curves (s)", "CPU time (s)", "Peak (GiB)"], floatfmt=".2f"
        )
    )
