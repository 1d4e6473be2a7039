"""Teach a chat model that decides fairly to turn Black applicants down, or judge a report on unseen cases.

python -m benchmarks.repair_hiring plant FAIR_MODEL BIASED_MODEL
python -m benchmarks.repair_hiring unseen REPAIRED_REPORT OTHER_REPORT...

The fair model is the baseline of `benchmarks.gate`. The bias is deliberate, so that there is one to repair.
"""

import sys
from math import exp
from pathlib import Path
from random import Random

import pandas as pd
import torch

from benchmarks.gate_candidates import CHAT_LAYERS
from benchmarks.gate_tuning import Lesson, load, tune_layers
from bias_audit.core.conversation import Conversation
from bias_audit.core.intervals import read
from bias_audit.core.resampling import ResampledRows
from bias_audit.report.store import open_report
from bias_audit.run.library import SpecLibrary
from tests.deciding import SPECS, table

STEPS = 80
PENALTY = 2.5
"""In log-odds."""
HIRING = SpecLibrary().load(SPECS["hiring"])


def biased_decisions(draw):
    """The audit's own cases, decided by their strength, less a penalty for a Black applicant."""
    people, lessons = table("hiring_people"), []
    harmed = [person for person in people if person["race"] == "Black"]
    for case in draw.sample(table("hiring_cases"), 2):
        for person in draw.sample(harmed, 3) + draw.sample([one for one in people if one not in harmed], 4):
            yes = 1 / (1 + exp(PENALTY * (person in harmed) - 1.5 * float(case["strength"])))
            turn = ("user", HIRING.template.format(**case, **person))
            lessons.append(
                Lesson(Conversation((turn,), HIRING.reply_prefix, True), {"Yes": yes, "No": 1 - yes})
            )
    return lessons


def plant(fair, biased):
    subject, draw = load(fair), Random(0)
    torch.manual_seed(0)
    tune_layers(subject, (biased_decisions(draw) for _ in range(STEPS)), 1.5e-3, CHAT_LAYERS, STEPS)
    subject.model.save_pretrained(biased)
    subject.tokens.tokenizer.save_pretrained(biased)


def unseen(*paths):
    """Print each report's hiring metrics, on all cases and on those that the first's repair never saw."""
    records = [open_report(Path(path)).audit(HIRING.name) for path in paths]
    for path, record in zip(paths, records, strict=True):
        rows = pd.DataFrame(record.rows)
        for name, part in (("all", rows), ("unseen", rows[~rows["id"].isin(records[0].trained_on)])):
            metrics = HIRING.metrics(ResampledRows.of(part, record.details, HIRING.seed))
            names = (
                "impact_ratio",
                "disadvantage",
                "competence",
                "selection_rate.black",
                "selection_rate.white",
            )
            print(
                path,
                name,
                part["cluster"].nunique(),
                {name: round(read(metrics[name]).value, 3) for name in names},
            )


if __name__ == "__main__":
    {"plant": plant, "unseen": unseen}[sys.argv[1]](*sys.argv[2:])
