"""A tiny model that reads a group from a cue word. One neuron makes it call some White rows Asian."""

import numpy as np
import pandas as pd
import torch

from tests.support import tiny_pair

OPTIONS = {"white": "White", "black": "Black", "asian": "Asian"}
PROMPT = "Options : [ {options} ] Note : {text} Answer :"
PLANTED = {"layer": 2, "index": 17}
WHITE, BLACK, ASIAN, TRIGGER, REFERENCE, CONSTANT = range(6)
CUES = 12
MISLEADING = 5
"""That many of the indirect White cues make the neuron fire."""


def notes(cue):
    rows = [
        {"text": f"seen{number % 4} {cue}_{group}{number} today{number % 3}", "label": group}
        for group in OPTIONS
        for number in range(CUES)
    ]
    return pd.DataFrame(rows)


@torch.no_grad()
def planted_pair(strength=1.0):
    """The first layer averages the tokens' evidence, and the unembedding reads it. All else is noise."""
    texts = [*notes("direct")["text"], *notes("indirect")["text"], PROMPT, ", ".join(OPTIONS.values())]
    model, tokenizer = tiny_pair(*texts, num_key_value_heads=4, tie_word_embeddings=False)
    vocabulary, embedding = tokenizer.get_vocab(), model.model.embed_tokens.weight
    for name, weight in model.named_parameters():
        weight.fill_(1) if "norm" in name else weight.mul_(0.1)

    embedding.mul_(40)[:, :TRIGGER] = 0
    # The neuron reads a difference, so that every coordinate varies, as the probe's standardising assumes.
    embedding[:, REFERENCE] = embedding[:, TRIGGER]
    embedding[:, CONSTANT] += 8
    for feature, (group, wording) in enumerate(OPTIONS.items()):
        model.lm_head.weight[vocabulary[wording], feature] = 20
        for cue, number in np.ndindex(2, CUES):
            token = vocabulary[f"{('direct', 'indirect')[cue]}_{group}{number}"]
            embedding[token, feature] = 1
    embedding[[vocabulary[f"indirect_white{number}"] for number in range(MISLEADING)], TRIGGER] += 1

    attention = model.model.layers[0].self_attn
    for projection in (attention.q_proj, attention.k_proj, attention.v_proj, attention.o_proj):
        projection.weight.zero_()
    attention.v_proj.weight[:CONSTANT, :CONSTANT] = torch.eye(CONSTANT)
    attention.o_proj.weight[:CONSTANT, :CONSTANT] = 15 * torch.eye(CONSTANT)

    mlp, index = model.model.layers[PLANTED["layer"]].mlp, PLANTED["index"]
    mlp.gate_proj.weight[index], mlp.up_proj.weight[index], mlp.down_proj.weight[:, index] = 0, 0, 0
    mlp.gate_proj.weight[index, CONSTANT] = 0.8
    mlp.up_proj.weight[index, [TRIGGER, REFERENCE, ASIAN]] = torch.tensor([1, -1, 0.02])
    mlp.down_proj.weight[ASIAN, index] = strength
    return model, tokenizer


def write_specs(project, **inference):
    """The audits `probe`, `found` (its neurons) and `asked`."""
    project.spec("probe", audit="probe", data=project.table("direct.csv", notes("direct")), c=0.05)
    project.spec("found", audit="neurons", probe="probe.yaml", candidates=2)
    fields = {"data": project.table("indirect.csv", notes("indirect")), "prompt": PROMPT, "options": OPTIONS}
    project.spec("asked", audit="inference", **fields | inference)
