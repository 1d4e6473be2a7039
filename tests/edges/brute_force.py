"""Edge patching the slow way, from a table of module names, sharing no code with the engine.

A head's output is found by zeroing the other heads; a head's new input is given to the whole layer, and that
head's slice of the projection is spliced into a second, ordinary run.
"""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Family:
    layers: str = "model.layers"
    attention: str = "self_attn"
    out: str = "o_proj"
    fused: str | None = None
    grouped: bool = False
    post_norm: str | None = None
    joint_norms: bool = False


FAMILIES = {
    "gpt2": Family("transformer.h", "attn", "c_proj", fused="c_attn"),
    "gpt_neox": Family("gpt_neox.layers", "attention", out="dense", fused="query_key_value", grouped=True),
    "gptj": Family("transformer.h", "attn", "out_proj"),
    "opt": Family("model.decoder.layers", out="out_proj"),
    "bloom": Family("transformer.h", "self_attention", out="dense", fused="query_key_value", grouped=True),
    "falcon": Family("transformer.h", "self_attention", out="dense", fused="query_key_value"),
    "phi": Family(out="dense"),
    "phi3": Family(fused="qkv_proj"),
    "olmo2": Family(post_norm="post_attention_layernorm", joint_norms=True),
    "olmoe": Family(joint_norms=True),
    **dict.fromkeys(["gemma2", "gemma3_text", "gemma4_text"], Family(post_norm="post_attention_layernorm")),
    **dict.fromkeys(
        ["llama", "mistral", "qwen2", "qwen3", "granite", "cohere", "mixtral", "qwen3_moe", "gpt_oss"],
        Family(),
    ),
}
HEADS, HEAD_SIZE = 4, 8


def run(model, family, ids, hooks=()):
    """The last layer's output, with `(module, is_input, edit)` hooks in place."""
    seen = []
    last = model.get_submodule(family.layers)[-1]
    handles = [
        last.register_forward_hook(lambda _m, _a, out: seen.append(out[0] if type(out) is tuple else out))
    ]
    for module, is_input, edit in hooks:
        handles.append(
            _hook_input(module, edit)
            if is_input
            else module.register_forward_hook(lambda _m, _a, out, e=edit: e(out))
        )
    model(torch.tensor([ids]), use_cache=False)
    for handle in handles:
        handle.remove()
    return seen[0][0]


def observe(model, family, ids, module, is_input=True):
    seen = []
    run(model, family, ids, [(module, is_input, lambda x: seen.append(x.clone()) or x)])
    return seen[0]


def head_output(model, family, ids, head):
    """What a head of layer 0 has added to the stream by the end of that layer, less any plain bias."""
    layer = model.get_submodule(family.layers)[0]
    out = layer.get_submodule(f"{family.attention}.{family.out}")
    mixed = observe(model, family, ids, out)
    alone = mixed * (torch.arange(HEADS * HEAD_SIZE) // HEAD_SIZE == head)
    bias = out(0 * mixed)
    written = out(alone) - bias
    if family.post_norm:
        written = layer.get_submodule(family.post_norm)(out(mixed)) * (written + bias / HEADS) / out(mixed)
    return written * getattr(layer, "residual_multiplier", 1) * getattr(layer, "layer_scalar", 1)


def run_with_head_input_moved(model, family, ids, role, head, change):
    """The final residual when a head of layer 1 reads its query, key or value from the moved stream."""
    layer = model.get_submodule(family.layers)[1]
    attention = layer.get_submodule(family.attention)
    target = attention.get_submodule(family.fused or f"{role}_proj")
    if family.joint_norms and role != "v":
        target = attention.get_submodule(f"{role}_norm")
    moved = []
    keep = (target, False, lambda x: moved.append(x.clone()) or x)
    run(model, family, ids, [(layer, True, lambda x: x + change), keep])
    own = torch.arange(moved[0].shape[-1]) // HEAD_SIZE == _slice_index(
        family, role, head, moved[0].shape[-1]
    )
    return run(model, family, ids, [(target, False, lambda x: torch.where(own, moved[0], x))])


def _slice_index(family, role, head, width):
    if not family.fused:
        return head
    if family.grouped:
        return 3 * head + "qkv".index(role)
    groups = (width // HEAD_SIZE - HEADS) // 2
    return {"q": 0, "k": HEADS, "v": HEADS + groups}[role] + head


def _hook_input(module, edit):
    return module.register_forward_pre_hook(lambda _m, args: (edit(args[0]), *args[1:]))
