"""Save small random autoencoders with SAELens and sparsify, each with its library's own results.

    python tests/sae/make_references.py    # in an environment that has sae-lens and eai-sparsify

The committed files come from sae-lens 6.57.2 and eai-sparsify 1.3.3.
"""

import json
import os
from pathlib import Path

import torch
from safetensors.torch import save_file

os.environ["SPARSIFY_DISABLE_TRITON"] = "1"
import sae_lens
import sparsify

FOLDER = Path(__file__).parent / "references"
WIDTH, FEATURES = 8, 24
HOOK = "blocks.1.hook_resid_pre"
SAELENS = {
    "standard": ("Standard", {}),
    "unbiased": ("Standard", {"apply_b_dec_to_input": False}),
    "rescaled": ("Standard", {"normalize_activations": "constant_norm_rescale"}),
    "gated": ("Gated", {}),
    "jumprelu": ("JumpReLU", {}),
    "topk": ("TopK", {"k": 4}),
    "topk_normed": ("TopK", {"k": 4, "normalize_activations": "layer_norm"}),
    "topk_by_decoder": ("TopK", {"k": 4, "rescale_acts_by_decoder_norm": True}),
}
# Configs in the spelling of earlier releases, which SAELens still loads.
EARLIER = {
    "first_release": {"hook_point": HOOK},
    "topk_of_version_5": {"hook_name": HOOK, "activation_fn_str": "topk", "activation_fn_kwargs": {"k": 4}},
}
SPARSIFY = {"sparsify": {}, "groupmax": {"activation": "groupmax"}, "skip": {"skip_connection": True}}


def randomised(module):
    for weight in module.requires_grad_(False).parameters():
        weight.normal_(std=0.5)
    return module


def saelens_autoencoder(architecture, **options):
    config = getattr(sae_lens, f"{architecture}SAEConfig")(d_in=WIDTH, d_sae=FEATURES, **options)
    config.metadata.hook_name = HOOK
    return randomised(getattr(sae_lens, f"{architecture}SAE")(config))


def record_saelens(folder, vectors):
    loaded = sae_lens.SAE.load_from_disk(folder)
    record(folder, vectors, loaded.encode(vectors), loaded(vectors))


def record(folder, vectors, activations, rebuilt):
    found = {"vectors": vectors, "activations": activations, "rebuilt": rebuilt}
    save_file(
        {name: part.detach().contiguous() for name, part in found.items()}, folder / "expected.safetensors"
    )


def main():
    torch.manual_seed(0)
    vectors = 2 * torch.randn(6, WIDTH) + 0.5
    for name, (architecture, options) in SAELENS.items():
        saelens_autoencoder(architecture, **options).save_model(FOLDER / name)
        record_saelens(FOLDER / name, vectors)
    for name, config in EARLIER.items():
        saelens_autoencoder("Standard").save_model(FOLDER / name)
        sizes = {"d_in": WIDTH, "d_sae": FEATURES, "dtype": "torch.float32"}
        (FOLDER / name / "cfg.json").write_text(json.dumps(sizes | config))
        record_saelens(FOLDER / name, vectors)
    for name, options in SPARSIFY.items():
        config = sparsify.SparseCoderConfig(num_latents=FEATURES, k=4, **options)
        randomised(sparsify.SparseCoder(WIDTH, config)).save_to_disk(FOLDER / name)
        output = sparsify.SparseCoder.load_from_disk(FOLDER / name)(vectors)
        activations = torch.zeros(len(vectors), FEATURES).scatter(
            1, output.latent_indices, output.latent_acts
        )
        record(FOLDER / name, vectors, activations, output.sae_out)


if __name__ == "__main__":
    main()
