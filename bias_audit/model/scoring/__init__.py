"""Score and generate continuations, running a prefix that several sequences share only once.

`packing` merges sequences into trees, `forest` makes a batch of them, and `support` verifies that the model
can run one. A model that cannot gets plain padded batches, with the same results.
"""

from bias_audit.model.scoring.likelihood import Scored, log_likelihoods, score
from bias_audit.model.scoring.requests import Request, encode_options, encode_prompts

__all__ = ["Request", "Scored", "encode_options", "encode_prompts", "log_likelihoods", "score"]
