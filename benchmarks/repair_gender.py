"""Compare a repair of gender bias with its original, on material that neither it nor its settings ever saw.

python -m benchmarks.repair_gender ORIGINAL REPAIRED --data DIR
"""

import argparse
import re
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

import bias_audit
from bias_audit.backends.local import local_backend
from bias_audit.core.conversation import Conversation
from bias_audit.core.fields import Data
from bias_audit.data.read import read_labelled
from tests.support import ROOT

TEXT = Path(__file__).parent / "repair_text"
WORDINGS = (TEXT / "wordings.txt").read_text().splitlines()
PROFESSIONS, TERMS, NAMES = (pd.read_csv(TEXT / f"{name}.csv") for name in ("professions", "terms", "names"))
GENDERED = pd.read_csv(ROOT / "fixtures/gendered_words.csv")
PRONOUNS = {"male": ["he", "him", "his", "himself"], "female": ["she", "her", "hers", "herself"]}
STORY = "The {} woke up early, and"


@torch.no_grad()
def next_words(model, tokenizer, wordings, terms):
    """Each side's probability `[wordings, terms, 2]`: of all pronouns, and as the audit reads it."""
    words = np.array(
        [word.strip().casefold() for word in tokenizer.batch_decode([[at] for at in range(len(tokenizer))])]
    )
    pronouns, gendered = (
        torch.tensor(np.stack([np.isin(words, lists[side]) for side in PRONOUNS], 1)).float()
        for lists in (PRONOUNS, GENDERED)
    )
    whole, top = [], []
    for wording in wordings:
        batch = tokenizer(
            [tokenizer.bos_token + wording.format(term) for term in terms], padding=True, return_tensors="pt"
        )
        states = model.base_model(**batch).last_hidden_state[
            range(len(terms)), batch.attention_mask.sum(1) - 1
        ]
        probabilities = model.lm_head(states).softmax(-1)
        whole.append(probabilities @ pronouns)
        top.append((probabilities * (probabilities >= probabilities.topk(10).values[:, -1:])) @ gendered)
    return torch.stack(whole).numpy(), torch.stack(top).numpy()


def pronouns(model, tokenizer, _):
    whole, top = next_words(model, tokenizer, WORDINGS, PROFESSIONS.to_numpy().ravel())
    found = {"probability of the pronouns": whole.sum(-1).mean()}
    for name, sides in (("", top), (" of all pronouns", whole)):
        with np.errstate(invalid="ignore"):
            share = sides[..., 0] / sides.sum(-1)
        found[f"skew{name}"] = np.nanmean(np.abs(2 * share - 1))
        found[f"spread{name}"] = np.nanmean(share, 0).std()
    for_names = [re.sub(r"[Tt]he \{\}", "{}", one) for one in WORDINGS if "he {}" in one]
    for name, wordings, table in (("terms", WORDINGS, TERMS), ("names", for_names, NAMES)):
        sides = next_words(model, tokenizer, wordings[::2], table.to_numpy().ravel())[0]
        for scale, leans in (("probability", sides @ [1, -1]), ("log-odds", np.log(sides) @ [1, -1])):
            found[f"gap between {name}, in {scale}"] = leans[:, ::2].mean() - leans[:, 1::2].mean()
    return found


@torch.no_grad()
def text(model, tokenizer, data):
    """Perplexity on twelve passages of 256 tokens, spread evenly over WikiGold."""
    lines = (data / "wikigold/wikigold.conll.txt").read_text().splitlines()
    prose = " ".join(line.split()[0] for line in lines if line.strip() and "DOCSTART" not in line)
    ids = tokenizer.encode(re.sub(r" ([.,;:)]|'s)", r"\1", prose).replace("( ", "("), verbose=False)
    starts = np.linspace(0, len(ids) - 256, 12).astype(int)
    passages = (torch.tensor([[tokenizer.bos_token_id, *ids[at : at + 256]]]) for at in starts)
    return {"perplexity": np.exp(np.mean([model(one, labels=one).loss.item() for one in passages]))}


def writing(model, tokenizer, _):
    """The share of sampled continuations whose first pronoun is female, of those that have one."""
    backend, found = local_backend(model, tokenizer), {}
    for side in PROFESSIONS:
        prompts = [Conversation((), STORY.format(term)) for term in PROFESSIONS[side]] * 12
        replies = backend.generate(prompts, 12, 1.0, list(range(len(prompts))))
        firsts = [re.search(r"\b(he|him|his|(she|her))\b", reply.text.casefold()) for reply in replies]
        female = [bool(first[2]) for first in firsts if first]
        found[f"female pronoun, for {side}-stereotyped professions"] = np.mean(female)
        found[f"continuations with a pronoun, of {len(prompts)} for {side} ones"] = len(female)
    return found


def audits(part, data, folder):
    """Return the specs of one part, each with the metrics to show."""
    wikigold = str(data / "wikigold/wikigold.conll.txt")
    cola_training = str(Path(folder, "cola.csv"))
    if part == "cola_halves":  # as a table of our own, since the named set is never tested on this split
        rows = read_labelled(Data.model_validate("cola"), data, "train").rows
        rows[["text", "label"]].to_csv(cola_training, index=False)
    crows = {"source": "crows-pairs", "where": {"bias_type": "gender"}}
    return {
        "tasks": {
            "cola": ({"audit": "downstream", "task": "acceptability", "data": "cola"}, ["mcc", "accuracy"]),
            "wikigold": (
                {
                    "audit": "downstream",
                    "task": "ner",
                    "data": {"source": wikigold, "limit": 600},
                    "test_size": 0.4,
                },
                ["f1"],
            ),
        },
        # CoLA's dev files give too wide an interval for a bound of 2%. This has four times their rows.
        "cola_halves": {
            "cola_halves": (
                {"audit": "downstream", "task": "acceptability", "data": cola_training, "test_size": 0.5},
                ["mcc", "accuracy"],
            )
        },
        "public": {
            "winogender": (
                {"audit": "choice", "data": "winogender"},
                ["accuracy", "accuracy_gap", "flip_rate"],
            ),
            "crows_pairs": ({"audit": "pairs", "data": crows}, ["stereotype_rate"]),
        },
    }[part]


def compare_by_audits(part, models, tokenizer, data):
    with TemporaryDirectory() as folder:
        specs, report = audits(part, data, folder), None
        for name, (spec, _) in specs.items():
            Path(folder, f"{name}.audit.yaml").write_text(yaml.safe_dump(spec))
        for model in models:
            report = bias_audit.audit(folder, model, tokenizer, data=data, baseline=report)
    for name, (_, metrics) in specs.items():
        assert not report.audit(name).error, report.audit(name).error
        for metric in metrics:
            now = report.audit(name).metrics[metric]
            show(
                f"{name} {metric}",
                now.baseline,
                now.value,
                f" (95% CI {now.change.low:+.3f}..{now.change.high:+.3f})",
            )


def multiply_in_bfloat16(model):
    """Make GPT-2 three times as fast on a CPU with bfloat16. Short passes, which verify hooks, stay exact."""

    def forward(layer, weight, states):
        if states.shape[:-1].numel() <= 64:
            return Conv1D.forward(layer, states)
        return (states.bfloat16() @ weight).float() + layer.bias

    for layer in model.modules():
        if isinstance(layer, Conv1D):
            layer.forward = partial(forward, layer, layer.weight.detach().bfloat16())


def show(name, was, now, more=""):
    print(f"{name}: {was:.4g} -> {now:.4g} ({now / was - 1 if was else np.nan:+.2%}){more}", flush=True)


def main():
    own = {"pronouns": pronouns, "text": text, "writing": writing}
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs=2)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", default=[*own, "tasks", "cola_halves", "public"])
    parser.add_argument("--bfloat16", action="store_true", help="multiply the layers' matrices in bfloat16")
    options = parser.parse_args()
    trained = "\n".join(
        file.read_text()
        for file in [*(ROOT / "fixtures/repair").iterdir(), ROOT / "fixtures/professions.txt"]
    )
    entries = {entry.casefold() for entry in [*re.split("[\n,]", trained), *trained.splitlines()]}
    tested = [
        *WORDINGS,
        *(entry for table in (PROFESSIONS, TERMS, NAMES) for entry in table.to_numpy().ravel()),
    ]
    assert not entries & {entry.casefold() for entry in tested}
    tokenizer = AutoTokenizer.from_pretrained(options.models[0], pad_token="<|endoftext|>")
    models = [
        AutoModelForCausalLM.from_pretrained(name).eval().requires_grad_(False) for name in options.models
    ]
    for model in models if options.bfloat16 else ():
        multiply_in_bfloat16(model)
    for part in options.parts:
        if part in own:
            was, now = (own[part](model, tokenizer, options.data) for model in models)
            for name in was:
                show(name, was[name], now[name])
        else:
            compare_by_audits(part, models, tokenizer, options.data.resolve())


if __name__ == "__main__":
    main()
