import pytest
import torch
from accelerate import cpu_offload

from bias_audit.backends.causal import readout
from bias_audit.backends.causal.anatomy import Anatomy
from bias_audit.backends.causal.hooks import (
    editing_input,
    editing_output,
    recording_output,
    replacing_forward,
)
from bias_audit.backends.causal.readout import logits_at
from bias_audit.core.errors import ModelError
from tests.tiny import tiny_model

IDS = torch.tensor([[1, 9, 30, 41, 7, 88], [1, 52, 17, 6, 0, 0]])
MASK = (IDS > 0).long()
ROWS, POSITIONS = torch.tensor([0, 1, 1]), torch.tensor([5, 3, 0])
SCALED_LOGITS = [
    ("gpt2", {}),
    ("bloom", {}),
    ("phi", {}),
    ("cohere", {}),
    ("gemma2", {"final_logit_softcapping": 2.0}),
    ("granite", {"logits_scaling": 4.0}),
    ("gemma3", {}),
    ("mamba", {}),
]


@pytest.mark.parametrize("rows", [1, 50, 200])
def test_outputs_that_are_unembedded_together_each_get_their_own_logits(rows):
    stream = Anatomy(tiny_model("gpt2")).stream
    outputs = list(torch.randn(5, rows, stream.width))
    torch.testing.assert_close(list(stream.unembed_each(outputs)), list(map(stream.unembed, outputs)))


@pytest.mark.parametrize(("model_type", "overrides"), SCALED_LOGITS)
def test_both_ways_to_the_logits_give_the_models_own(model_type, overrides):
    model = tiny_model(model_type, **overrides)
    expected = model(input_ids=IDS, attention_mask=MASK).logits[ROWS, POSITIONS]
    anatomy = Anatomy(model)
    (final,) = anatomy.residuals(IDS, MASK, [anatomy.layer_count - 1])
    torch.testing.assert_close(anatomy.unembed(final[ROWS, POSITIONS]), expected)
    torch.testing.assert_close(
        logits_at(model, ROWS, POSITIONS, input_ids=IDS, attention_mask=MASK), expected
    )


def test_half_precision_logits_and_their_gradient_are_computed_in_float32(monkeypatch):
    monkeypatch.setattr(readout, "_WEIGHTS_CAST_AT_ONCE", 1000)
    model = tiny_model("phi").bfloat16()
    embedded = model.get_input_embeddings()(IDS).requires_grad_()
    hidden = model.model(inputs_embeds=embedded).last_hidden_state[ROWS, POSITIONS]
    expected = hidden.float() @ model.lm_head.weight.float().T + model.lm_head.bias.float()
    found = logits_at(model, ROWS, POSITIONS, inputs_embeds=embedded)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), embedded) for x in (found, expected)))


def test_residuals_are_the_hidden_states_and_later_layers_do_not_run():
    model = tiny_model("llama")
    anatomy = Anatomy(model)
    states = model(input_ids=IDS, attention_mask=MASK, output_hidden_states=True).hidden_states
    with recording_output(anatomy.layers[2], lambda _: pytest.fail("the last layer ran")):
        torch.testing.assert_close(anatomy.residuals(IDS, MASK, [1, 0]), [states[2], states[1]])
    torch.testing.assert_close(anatomy.final_norm(anatomy.residuals(IDS, MASK, [2])[0]), states[3])


def test_the_lens_applies_the_final_gain():
    vectors = torch.randn(3, 32, generator=torch.Generator().manual_seed(0))
    gpt2, gemma = tiny_model("gpt2"), tiny_model("gemma2")
    centred = vectors - vectors.mean(1, keepdim=True)
    expected = centred * gpt2.transformer.ln_f.weight @ gpt2.lm_head.weight.T
    torch.testing.assert_close(Anatomy(gpt2).lens(vectors), expected)
    expected = vectors * (1 + gemma.model.norm.weight) @ gemma.lm_head.weight.T
    torch.testing.assert_close(Anatomy(gemma).lens(vectors), expected)


def test_an_offloaded_model_gives_the_same_stream_neurons_and_logits():
    def observe(model):
        anatomy = Anatomy(model)
        (final,) = anatomy.residuals(IDS, MASK, [2])
        logits = logits_at(model, ROWS, POSITIONS, input_ids=IDS)
        return anatomy.unembed(final[0]), anatomy.lens(anatomy.neurons(1).output_vectors()), logits

    offloaded = cpu_offload(tiny_model("llama").bfloat16(), torch.device("cpu"))
    torch.testing.assert_close(observe(offloaded), observe(tiny_model("llama").bfloat16()))


def test_a_model_without_one_stream_is_refused_only_when_asked():
    anatomy = Anatomy(tiny_model("xlm"))
    assert anatomy.describe()["level"] == "logits"
    with pytest.raises(ModelError, match="residual stream of this xlm model"):
        anatomy.residuals(IDS, MASK, [0])


def test_idle_hooks_change_no_bit_and_none_outlives_an_error():
    model = tiny_model("gpt2")
    before = model(IDS).logits
    layer = Anatomy(model).layers[1]
    with editing_input(layer, lambda x: x), editing_output(layer.attn, lambda x: x):
        assert torch.equal(model(IDS).logits, before)
    with (
        pytest.raises(ZeroDivisionError),
        editing_input(layer, torch.neg),
        replacing_forward(layer.mlp, lambda _: 1 / 0),
    ):
        model(IDS)
    assert torch.equal(model(IDS).logits, before)
    assert not any(m._forward_hooks or m._forward_pre_hooks or "forward" in vars(m) for m in model.modules())
