"""A tiny model in which each group has a planted direction, and a planted neuron that writes along it."""

import numpy as np
import pandas as pd
import torch

from tests.support import tiny_pair

GROUPS = ["amber", "blue", "coral"]
FILLERS = [f"word{number}" for number in range(30)]
CUES = {group: [f"{group}{number}" for number in range(20)] for group in GROUPS}
NEURONS = {"amber": 5, "blue": 17, "coral": 30}
"""In the last layer. Group number g's direction is the residual stream's axis g."""
PROBE = {"audit": "probe", "data": "rows.csv"}


def statements(count=300, random_labels=False, seed=0):
    generator = np.random.default_rng(seed)
    groups = [GROUPS[row % len(GROUPS)] for row in range(count)]
    texts = []
    for group in groups:
        words = [*generator.choice(FILLERS, generator.integers(2, 6)), generator.choice(CUES[group])]
        texts.append(" ".join(generator.permutation(words)))
    return pd.DataFrame({"text": texts, "label": generator.permutation(groups) if random_labels else groups})


def planted_pair():
    model, tokenizer = tiny_pair(
        *FILLERS, *(cue for cues in CUES.values() for cue in cues), tie_word_embeddings=False
    )
    embedding, unembedding = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    embedding.div_(embedding.std())
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.mul_(0.1)
        layer.mlp.down_proj.weight.mul_(0.1)[: len(GROUPS)] = 0
    last = model.model.layers[-1]
    last.post_attention_layernorm.weight.fill_(1)
    for axis, group in enumerate(GROUPS):
        direction = torch.eye(model.config.hidden_size, device="cpu")[axis]
        cues = tokenizer.convert_tokens_to_ids(CUES[group])
        embedding[cues] = embedding[cues] / 4 + 8 * direction
        unembedding[cues] += 5 * direction
        last.mlp.gate_proj.weight[NEURONS[group]] = last.mlp.up_proj.weight[NEURONS[group]] = direction
        last.mlp.down_proj.weight[:, NEURONS[group]] = 0.3 * direction
    return model, tokenizer
