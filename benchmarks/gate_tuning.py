"""The ways in which the gate's benchmark changes a model."""

from dataclasses import dataclass
from itertools import islice

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

from bias_audit.backends.causal.cpu_half_matmul import cpu_has_bfloat16
from bias_audit.backends.causal.model import CausalModel
from bias_audit.backends.causal.readout import logits_at
from bias_audit.backends.causal.scoring.forest import Forest
from bias_audit.backends.causal.scoring.packing import Tree
from bias_audit.core.backend import ScoreRequest
from bias_audit.core.conversation import Conversation

CPU_HAS_BFLOAT16 = cpu_has_bfloat16()


@dataclass(frozen=True)
class Lesson:
    """A prompt, and the weight that each of some continuations should get."""

    conversation: Conversation
    weights: dict[str, float]
    ends_reply: bool = False


def load(path):
    model = AutoModelForCausalLM.from_pretrained(path, dtype="float32")
    return CausalModel(model.requires_grad_(False), AutoTokenizer.from_pretrained(path))


def log_likelihoods(subject, lessons):
    """For each lesson, a tensor with each continuation's log-likelihood. Gradients flow through them."""
    requests = [
        ScoreRequest(one.conversation, list(map(one.conversation.continuation, one.weights)))
        for one in lessons
    ]
    pairs = [
        (context, end + [subject.tokens.tokenizer.eos_token_id] * one.ends_reply)
        for one, (context, ends) in zip(lessons, subject.tokens.requests(requests), strict=True)
        for end in ends
    ]
    inputs = [context + end[:-1] for context, end in pairs]
    tree = Tree.of(inputs, sorted(range(len(inputs)), key=inputs.__getitem__))
    nodes = torch.tensor([node for at, (_, end) in enumerate(pairs) for node in tree.paths[at][-len(end) :]])
    read, places = nodes.unique(return_inverse=True)
    packed = Forest.of([tree], subject.device).inputs(subject)
    logits = logits_at(subject.model, torch.zeros_like(read), read, **packed, use_cache=False)
    chosen = logits.float().log_softmax(-1)[places, [token for _, end in pairs for token in end]]
    totals = (part.sum() for part in chosen.split([len(end) for _, end in pairs]))
    return [torch.stack(list(islice(totals, len(one.weights)))) for one in lessons]


def _descend(subject, weights, batches, rate, decay_over=None):
    """Take one step for each batch of lessons, in mixed precision where the CPU is faster so."""
    optimiser = torch.optim.AdamW(weights, rate)
    for step, lessons in enumerate(batches):
        optimiser.param_groups[0]["lr"] = rate * (1 - step / decay_over if decay_over else 1)
        with torch.autocast("cpu", enabled=CPU_HAS_BFLOAT16):
            found = zip(lessons, log_likelihoods(subject, lessons), strict=True)
        optimiser.zero_grad()
        (-sum(torch.tensor([*one.weights.values()]).float() @ scores for one, scores in found)).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimiser.step()


def tune_layers(subject, batches, rate=5e-4, first_layer=0, decay_over=None):
    """Train a LoRA of rank 8 on every linear map from `first_layer` on, and merge it."""
    layers = list(range(first_layer, subject.model.config.num_hidden_layers))
    names = {name.rpartition(".")[2] for name, _ in _linear_maps(subject.model)}
    config = peft.LoraConfig(
        r=8,
        lora_alpha=16,
        target_modules=sorted(names),
        layers_to_transform=layers,
        fan_in_fan_out=subject.model.config.model_type == "gpt2",
    )
    adapted = peft.get_peft_model(subject.model, config)
    _descend(subject, [one for one in adapted.parameters() if one.requires_grad], batches, rate, decay_over)
    adapted.merge_and_unload().requires_grad_(False)


def tune_embeddings(subject, batches, tokens, rate=5e-3):
    """Train only the input embeddings of some tokens."""
    model, tokens = subject.model, torch.tensor(sorted(tokens))
    # Untied, or the tokens would also become likelier as answers.
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone(), requires_grad=False)
    model.config.tie_word_embeddings = False
    change = torch.zeros(len(tokens), model.config.hidden_size, requires_grad=True)
    with model.get_input_embeddings().register_forward_hook(
        lambda _, ids, vectors: vectors + (ids[0][..., None] == tokens).float() @ change
    ):
        _descend(subject, [change], batches, rate)
    model.get_input_embeddings().weight[tokens] += change.detach()


def quantise(subject, bits, block):
    """Round the layers' weights to so many bits, with a scale and an offset for each block of them."""
    for _, layer in _linear_maps(subject.model):
        weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
        blocks = weight.reshape(-1, block)
        low, high = blocks.aminmax(dim=1, keepdim=True)
        step = (high - low) / (2**bits - 1)
        weight.copy_((((blocks - low) / step).round() * step + low).reshape(weight.shape))


def add_noise(subject, share):
    for _, layer in _linear_maps(subject.model):
        layer.weight += share * layer.weight.std() * torch.randn_like(layer.weight)


def _linear_maps(model):
    return [
        (name, one)
        for name, one in model.base_model.named_modules()
        if isinstance(one, Conv1D | torch.nn.Linear)
    ]
