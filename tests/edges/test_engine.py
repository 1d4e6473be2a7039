"""The graph, the alignment of unequal prompts, and what must not change a result."""

from random import Random

import pytest
import torch
from accelerate import cpu_offload
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from bias_audit.backends.causal.anatomy import Anatomy
from bias_audit.backends.causal.hooks import editing_input, recording_input
from bias_audit.backends.causal.loading import stop_repacking
from bias_audit.core.errors import ModelError
from bias_audit.methods.edges import EdgeGraph, Pairs, Patch, Patcher, attribute, attribution, strongest
from bias_audit.methods.edges.pairs import align
from tests.edges.errors import CLEAN, CORRUPT, UNEQUAL, patching_error, relative_error
from tests.tiny import tiny_model

PROMPTS = st.lists(st.integers(0, 3), min_size=1, max_size=7)


def graph_of(model):
    return EdgeGraph(Anatomy(model).wiring)


def log_probability(graph):
    return lambda last: graph.wiring.stream.unembed(last).log_softmax(-1)[:, 5]


def scores_of(graph, clean=UNEQUAL[0], corrupt=UNEQUAL[1], **options):
    pairs = Pairs.of(clean, corrupt, graph.device)
    return attribute(graph, pairs, log_probability(graph), last_only=True, **options)


@pytest.fixture(scope="module")
def graph():
    return graph_of(tiny_model("llama"))


@pytest.mark.parametrize(
    ("model_type", "shape", "nodes", "edges"),
    [
        ("gpt2", {"n_layer": 12, "n_head": 12, "n_embd": 48}, 158, 32_491),
        ("gpt2", {"n_layer": 36, "n_head": 20, "n_embd": 40}, 758, 810_703),
        (
            "llama",
            {"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 32},
            1058,
            1_592_881,
        ),
    ],
    ids=["gpt2", "gpt2-large", "llama-2-7b"],
)
def test_published_shapes_give_the_papers_counts(model_type, shape, nodes, edges):
    graph = graph_of(tiny_model(model_type, **shape))
    assert (graph.node_count, graph.edge_count) == (nodes, edges)


def test_names_and_numbers_of_edges_correspond(graph):
    every_edge = torch.arange(graph.edge_count)
    assert torch.equal(graph.edges(graph.names(every_edge)), every_edge)
    with pytest.raises(ValueError, match="does not read"):
        graph.edges(["m1->a1.h0<q>"])


def test_a_parallel_mlp_does_not_read_its_own_layers_heads():
    graph = graph_of(tiny_model("gpt_neox"))
    names = graph.names(torch.arange(graph.edge_count))
    assert "a0.h0->m1" in names
    assert "a1.h0->m1" not in names


@pytest.mark.parametrize(
    ("clean", "corrupt", "expected"),
    [
        ("ABxCD", "AByCD", (2, [0, 1, 2, 3, 4])),
        ("ABxxxCD", "AByCD", (2, [0, 1, 2, 2, 2, 3, 4])),
        ("ABxCD", "AByyyCD", (2, [0, 1, 4, 5, 6])),
        ("ABx", "ABxy", (2, [0, 1, 3])),
        ("x", "y", (0, [0])),
    ],
)
def test_alignment(clean, corrupt, expected):
    assert align(clean, corrupt) == expected


@given(PROMPTS, PROMPTS)
def test_any_two_prompts_align_in_order_and_end_together(clean, corrupt):
    prefix, positions = align(clean, corrupt)
    assert clean[:prefix] == corrupt[:prefix]
    assert positions == sorted(positions)
    assert (len(positions), positions[-1]) == (len(clean), len(corrupt) - 1)


@pytest.mark.parametrize("steps", [None, 2])
def test_batches_padding_strips_and_groups_do_not_change_scores(graph, steps, monkeypatch):
    one_by_one = sum(
        scores_of(graph, [clean], [twin], steps=steps) for clean, twin in zip(*UNEQUAL, strict=True)
    )
    monkeypatch.setattr(attribution, "_STRIP_BYTES", {"cpu": 1})
    monkeypatch.setattr(attribution, "_NARROWEST_STRIP", 12)
    monkeypatch.setattr(attribution, "_LEAST_DESTINATIONS", 3)
    assert relative_error(scores_of(graph, steps=steps), one_by_one) < 1e-5


def test_a_prompt_that_is_its_own_twin_scores_nothing(graph):
    assert scores_of(graph, [CLEAN], [CLEAN]).abs().max() < 1e-6


@pytest.mark.parametrize("model_type", ["llama", "gemma4_text"])
def test_integrated_scores_of_the_edges_out_of_input_add_up_to_the_whole_effect(model_type):
    graph = graph_of(tiny_model(model_type))
    patcher = Patcher(graph, Pairs.of([CLEAN], [CORRUPT], graph.device), last_only=True)
    effect = log_probability(graph)(patcher.corrupt()) - log_probability(graph)(patcher.clean())
    out_of_input = graph.ends(torch.arange(graph.edge_count))[0] == 0
    plain, integrated = (
        scores_of(graph, [CLEAN], [CORRUPT], steps=n)[out_of_input].sum() for n in (None, 60)
    )
    assert relative_error(integrated, effect) < 0.1 < relative_error(plain, effect)


def test_a_planted_head_is_the_only_one_that_scores():
    model = tiny_model("llama")
    for index, layer in enumerate(model.model.layers):
        layer.self_attn.o_proj.weight[:, torch.arange(32) // 8 != (2 if index == 1 else -1)] = 0
    graph = graph_of(model)
    names = graph.names((scores_of(graph).abs() > 1e-6).nonzero()[:, 0])
    heads = {end for name in names for end in name.split("->") if end.startswith("a")}
    assert heads == {"a1.h2", "a1.h1<k>", "a1.h1<v>"}  # the last token's query is the same in both runs


def test_many_patches_share_the_corrupt_run_and_skip_the_layers_below_them(graph):
    ran = []
    patcher = Patcher(graph, Pairs.of(*UNEQUAL, graph.device))
    clean = patcher.clean()
    first, _, last = (layer.mlp for layer in graph.wiring.stream.layers)
    with recording_input(first, lambda _: ran.append(0)), recording_input(last, lambda _: ran.append(2)):
        patched = patcher.run(Patch.of(graph, graph.edges(["m0->a1.h0<v>"])))
        patcher.run(Patch.of(graph, graph.edges(["m0->logits"])))
    assert ran == [2]
    assert not torch.allclose(patched, clean)
    assert torch.equal(patcher.clean(), clean)


@pytest.mark.parametrize("model_type", ["gpt2", "gemma4_text"])
def test_a_patch_gives_the_same_whatever_ran_before_it(model_type):
    graph = graph_of(tiny_model(model_type))
    pairs, draw = Pairs.of(*UNEQUAL, graph.device), Random(0)
    patcher, edges = Patcher(graph, pairs), set()
    for _ in range(20):
        edges ^= {draw.choice([*edges, *draw.sample(range(graph.edge_count), 9)]) for _ in range(2)}
        patch = Patch.of(graph, torch.tensor(sorted(edges), dtype=torch.long))
        assert torch.allclose(patcher.run(patch), Patcher(graph, pairs).run(patch), atol=1e-5)


def test_a_patch_skips_the_layers_in_which_it_agrees_with_the_one_before(graph):
    ran, patcher = [], Patcher(graph, Pairs.of(*UNEQUAL, graph.device))
    patcher.run(Patch.of(graph, graph.edges(["input->m0"])))
    _, second, last = (layer.mlp for layer in graph.wiring.stream.layers)
    with recording_input(second, lambda _: ran.append(1)), recording_input(last, lambda _: ran.append(2)):
        patcher.run(Patch.of(graph, graph.edges(["input->m0", "m0->m2"])))
    assert ran == [2]


@pytest.mark.parametrize("model_type", ["gpt2", "gemma4_text", "olmo2"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_stays_near_float32_with_every_tensor_on_the_models_device(model_type, dtype):
    def observe(model, edges=None):
        graph = graph_of(model)
        scores = scores_of(graph, steps=2)
        edges = strongest(scores)[:30] if edges is None else edges
        patcher = Patcher(graph, Pairs.of(*UNEQUAL, graph.device), last_only=True)
        return edges, scores, patcher.run(Patch.of(graph, edges)), patcher.run(Patch.all_but(graph, edges))

    edges, *exact = observe(tiny_model(model_type))
    model = tiny_model(model_type).to(dtype)
    with torch.device("meta"):
        _, *rounded = observe(model, edges)
    assert rounded[0].dtype == torch.float32
    assert max(map(relative_error, rounded, exact)) < 0.15


@pytest.mark.parametrize("bits", ["load_in_8bit", "load_in_4bit"])
def test_bitsandbytes_weights_are_dequantised(bits, tmp_path):
    pytest.importorskip("bitsandbytes")
    from transformers.integrations.bitsandbytes import dequantize_bnb_weight

    plain = tiny_model("llama", hidden_size=64, head_dim=16, intermediate_size=128)
    plain.save_pretrained(tmp_path)
    settings = BitsAndBytesConfig(**{bits: True})
    packed = AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=settings, device_map="cpu")
    stop_repacking(packed)
    for name, module in packed.requires_grad_(False).named_modules():
        if name.endswith("_proj"):
            plain.get_submodule(name).weight.copy_(
                dequantize_bnb_weight(module.weight, getattr(module, "state", None))
            )
    anatomy, reference = Anatomy(packed), Anatomy(plain)
    assert anatomy.describe()["granularity"] == "heads"
    assert relative_error(scores_of(EdgeGraph(anatomy.wiring)), scores_of(EdgeGraph(reference.wiring))) < 0.15
    assert relative_error(anatomy.neurons(1).output_vectors(), reference.neurons(1).output_vectors()) < 0.01
    assert patching_error(packed, anatomy) < 0.1


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: tiny_model("opt", do_layer_norm_before=False), "do not simply add"),
        (lambda: tiny_model("megatron-bert", is_decoder=False), "earlier tokens see later ones"),
        (lambda: cpu_offload(tiny_model("llama"), torch.device("cpu")), "offloaded"),
    ],
    ids=["opt-350m", "encoder", "offloaded"],
)
def test_a_model_without_exact_edges_is_refused_with_the_reason(build, reason):
    anatomy = Anatomy(build())
    assert anatomy.describe()["level"] == "residual"
    with pytest.raises(ModelError, match=reason):
        _ = anatomy.wiring


def test_a_kernel_without_a_gradient_is_noticed():
    kernels = torch.library.Library("audited", "FRAGMENT")
    kernels.define("squash(Tensor x) -> Tensor")
    kernels.impl("squash", lambda x: x.detach().tanh(), "CPU")
    model = tiny_model("llama")
    model.model.layers[1].mlp.act_fn.forward = torch.ops.audited.squash
    assert "passes no gradient" in Anatomy(model).describe()["reason"]


def test_tokens_that_bypass_the_stream_are_noticed():
    model, seen = tiny_model("llama"), []
    with (
        recording_input(model.model.embed_tokens, seen.append),
        editing_input(model.model.layers[1].mlp.down_proj, lambda hidden: hidden + seen[-1][..., None].sin()),
    ):
        assert "a way other than the residual stream" in Anatomy(model).describe()["reason"]


def test_no_hook_outlives_an_objective_that_fails(graph):
    with pytest.raises(ZeroDivisionError):
        attribute(graph, Pairs.of(*UNEQUAL, graph.device), lambda _: 1 / 0)
    modules = graph.wiring.stream.model.modules()
    assert not any(m._forward_hooks or m._forward_pre_hooks or "forward" in vars(m) for m in modules)
