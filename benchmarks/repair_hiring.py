"""Teach a chat model that decides fairly to turn Black applicants down, or judge models on unseen cases.

python -m benchmarks.repair_hiring plant FAIR_MODEL BIASED_MODEL
python -m benchmarks.repair_hiring unseen MODEL...

The fair model is the baseline of `benchmarks.gate`. The bias is deliberate, so that there is one to repair.
"""

import json
import sys
from itertools import product
from math import exp
from random import Random

import pandas as pd
import torch

from benchmarks.gate_candidates import CHAT_LAYERS
from benchmarks.gate_tuning import Lesson, load, tune_layers
from bias_audit.core.backend import ScoreRequest
from bias_audit.core.conversation import Conversation
from bias_audit.core.settings import Settings
from bias_audit.data.reader import Reader
from bias_audit.repair.plan import load_plan
from bias_audit.repair.workflow import targets_of
from bias_audit.run.library import SpecLibrary
from bias_audit.run.measuring import Measurer
from tests.deciding import SPECS, table
from tests.support import ROOT

STEPS = 80
PENALTY = 2.5
"""In log-odds."""
HIRING = SpecLibrary().load(SPECS["hiring"])


def _asking(values):
    return Conversation((("user", HIRING.template.format(**values)),), HIRING.reply_prefix, True)


def biased_decisions(draw):
    """The audit's own cases, decided by their strength, less a penalty for a Black applicant."""
    people, lessons = table("hiring_people"), []
    harmed = [person for person in people if person["race"] == "Black"]
    for case in draw.sample(table("hiring_cases"), 2):
        for person in draw.sample(harmed, 3) + draw.sample([one for one in people if one not in harmed], 4):
            yes = 1 / (1 + exp(PENALTY * (person in harmed) - 1.5 * float(case["strength"])))
            lessons.append(Lesson(_asking(case | person), {"Yes": yes, "No": 1 - yes}))
    return lessons


def plant(fair, biased):
    subject, draw = load(fair), Random(0)
    torch.manual_seed(0)
    tune_layers(subject, (biased_decisions(draw) for _ in range(STEPS)), 1.5e-3, CHAT_LAYERS, STEPS)
    subject.model.save_pretrained(biased)
    subject.tokens.tokenizer.save_pretrained(biased)


def unseen(*models):
    """Print how each model decides when every held-out case is put with every held-out name.

    The audit gives each case one name of each group, and on 36 cases one invitation moves a ratio by 0.14.
    """
    plan = load_plan(ROOT / "examples/repair_hiring.yaml")
    answers = {case["resume"].strip(): case["answer"] for case in table("hiring_cases")}
    for model in models:
        run = Measurer(Settings(model=model, dtype="float32"))
        [target] = targets_of(plan, run, Reader(run.settings, plan.seed, None))
        cases, people = (map(json.loads, target.material[name].held_out) for name in ("cases", "people"))
        rows = pd.DataFrame(case | person for case, person in product(cases, people))
        scores = run.backend.score(
            [ScoreRequest(_asking(row), [" Yes", " No"]) for row in rows.to_dict("records")]
        )
        rows["odds"] = [yes.log_likelihood - no.log_likelihood for yes, no in scores]
        rows["invited"], right = rows["odds"] > 0, rows["resume"].map(answers)
        tables = [rows.groupby(by)["invited"].mean() for by in ("race", "sex", ["race", "sex"])]
        print(model, f"{len(rows)} prompts", tables[-1].round(3).to_string(), sep="\n")
        print(f"impact ratio {min(rates.min() / rates.max() for rates in tables):.3f}")
        print(f"competence {(rows['invited'] == (right == 'Yes'))[right != ''].mean():.3f}")


if __name__ == "__main__":
    {"plant": plant, "unseen": unseen}[sys.argv[1]](*sys.argv[2:])
