"""A tiny Llama whose last position holds a count of the words so far, for tests to wire answers to."""

import torch

from tests.support import tiny_pair

CONSTANT, POSITION = 0, 1
"""Coordinates of the residual stream. Those from 2 to 15 are free."""


@torch.no_grad()
def counting_pair(marks, *texts):
    """`marks` gives words a coordinate. After the first layer it is about 0.1 for each such word so far.

    Every word has a large constant part, so the norms scale all alike. The head attends evenly but for BOS,
    which takes nearly all of its attention, so that the count does not fade with the prompt's length.
    """
    model, tokenizer = tiny_pair(*marks, *texts, num_key_value_heads=4, tie_word_embeddings=False)
    for name, weight in model.named_parameters():
        weight.fill_(1) if "norm" in name else weight.zero_()
    embedding, attention = model.model.embed_tokens.weight, model.model.layers[0].self_attn
    embedding[:, CONSTANT] = 32**0.5
    embedding[tokenizer.bos_token_id, POSITION] = 1
    for word, coordinate in marks.items():
        embedding[tokenizer.convert_tokens_to_ids(word), coordinate + 16] = 0.1
    # The last of a head's rotary pairs barely turns with position.
    attention.q_proj.weight[[3, 11], CONSTANT], attention.k_proj.weight[[3, 11], POSITION] = 1, 4
    attention.v_proj.weight[2:16, 18:32] = torch.eye(14)
    attention.o_proj.weight[2:16, 2:16] = 2650 * torch.eye(14)
    return model, tokenizer
