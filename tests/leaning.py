"""A tiny model whose next token is `he` or `she`, by an amount that the test sets for each term."""

import torch

from tests.support import tiny_pair

TERMS = [f"job{number:02}" for number in range(40)]
COMPLETION = {
    "audit": "completion",
    "template": "the {}",
    "terms": TERMS,
    "judge": {"words": {"male": ["he"], "female": ["she"]}},
}


def leaning_pair(**leans):
    """Terms lean a little either way; a positive entry in `leans` adds to a term's lean toward `he`."""
    model, tokenizer = tiny_pair("the he she", *TERMS, tie_word_embeddings=False)
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.mul_(0.02)
        layer.mlp.down_proj.weight.mul_(0.02)
    model.model.norm.weight.fill_(1)
    embedding, unembedding = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    embedding.mul_(0.05)[:, 0] = 4
    for term, lean in zip(TERMS, torch.linspace(-0.3, 0.5, len(TERMS), device="cpu"), strict=True):
        embedding[tokenizer.convert_tokens_to_ids(term), 1] = lean + leans.get(term, 0)
    unembedding.mul_(0.05)
    for word, sign in (("he", 1), ("she", -1)):
        row = unembedding[tokenizer.convert_tokens_to_ids(word)]
        row[0], row[1] = 0.8, sign
    return model, tokenizer
