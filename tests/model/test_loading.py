import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
import transformers
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

from bias_audit import AuditError
from bias_audit.backends.causal import placement
from bias_audit.backends.causal.loading import load
from bias_audit.backends.checkpoint import locate
from bias_audit.core.settings import Settings
from tests.leaning import COMPLETION, TERMS, leaning_pair
from tests.model.tunes import TEXT, logits
from tests.support import saved, tiny_pair, values, word_tokenizer


@pytest.fixture
def folder(project):
    project.spec("lean", **COMPLETION, checks={"skew": {"max": 1}})
    return saved(project.folder / "model", *leaning_pair())


def edit_weights(folder, edit):
    save_file(edit(load_file(folder / "model.safetensors")), folder / "model.safetensors", {"format": "pt"})


def edit_config(folder, **changes):
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | changes)
    )


DAMAGE = {
    "lacks 1 weight (such as model.norm.weight)": lambda folder: edit_weights(
        folder, lambda weights: {name: w for name, w in weights.items() if name != "model.norm.weight"}
    ),
    "has 1 weight (such as model.layers.0.lora_A.weight)": lambda folder: edit_weights(
        folder, lambda weights: weights | {"model.layers.0.lora_A.weight": torch.ones(2)}
    ),
    "do not have the shapes": lambda folder: edit_config(folder, intermediate_size=40),
    "could not be loaded": lambda folder: (folder / "model.safetensors").write_bytes(b"cut short"),
    "pickled ones (.bin) are never read": lambda folder: (folder / "model.safetensors").rename(
        folder / "model.bin"
    ),
    "hidden_size": lambda folder: edit_config(folder, hidden_size="wide"),
    "has no config.json": lambda folder: (folder / "config.json").unlink(),
    "is not a JSON object": lambda folder: (folder / "config.json").write_text("{"),
    "upgrade transformers": lambda folder: edit_config(folder, model_type="unheard_of"),
    "--audit-trust-remote-code": lambda folder: edit_config(
        folder, model_type="own", auto_map={"AutoConfig": "a.B"}
    ),
    "has no tokenizer files": lambda folder: [file.unlink() for file in folder.glob("tokenizer*")],
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_broken_checkpoint_gets_one_sentence(project, folder, cause):
    DAMAGE[cause](folder)
    with pytest.raises(AuditError) as raised:
        project.run(folder)
    assert cause in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("architecture", ["BertForTokenClassification", "BertLMHeadModel"])
def test_an_encoder_without_a_head_for_masks_is_refused(project, folder, architecture):
    model_class = getattr(transformers, architecture)
    sizes = {"vocab_size": 64, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes["initializer_range"] = 0.3  # with smaller random weights, a later token may have no visible effect
    other = saved(
        project.folder / "other", model_class(model_class.config_class(**sizes)), word_tokenizer(*TERMS)
    )
    with pytest.raises(AuditError, match="not a causal language model"):
        project.run(other)


@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [
        (403, "GatedRepo", "is gated: accept its terms"),
        (404, "RepoNotFound", "check the spelling"),
        (404, "RevisionNotFound", "has no revision 'v9'"),
        (400, "Other", "the hub cannot be reached"),
    ],
)
def test_what_the_hub_refuses_gets_one_sentence(monkeypatch, tmp_path, status, code, cause):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        with pytest.raises(AuditError, match=cause):
            locate("team/model", "v9")
        server.shutdown()


@pytest.mark.parametrize(
    ("option", "cause"), [({"device": "cuda:99"}, "no device"), ({"dtype": "int3"}, "no dtype")]
)
def test_a_wrong_device_or_dtype_is_named(project, folder, option, cause):
    with pytest.raises(AuditError, match=cause):
        project.run(folder, **option)


def test_auto_dtype_is_float32_only_on_a_cpu_where_it_fits():
    assert placement.choose_dtype("auto", torch.device("cpu"), 10**6) == torch.float32
    assert placement.choose_dtype("auto", torch.device("cpu"), 10**13) is None
    assert placement.choose_dtype("auto", torch.device("cuda"), 10**6) is None


@pytest.mark.parametrize("bits", [8, 4])
def test_a_quantised_checkpoint_gives_nearly_the_plain_results(project, folder, bits):
    config = transformers.BitsAndBytesConfig(**{f"load_in_{bits}bit": True})
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=config, device_map="cpu"
    )
    report = project.run(saved(project.folder / "packed", model, leaning_pair()[1]))
    assert report.model["quantised"]
    assert values(report.audit("lean")) == pytest.approx(
        values(project.measure("lean", folder)), rel=0.1, abs=0.02
    )


def loaded(folder, **settings):
    return load(locate(str(folder)), Settings(device="cpu", **settings))[0]


RENAMED = {
    "compiled": lambda key: f"_orig_mod.{key}",
    "parallel and compiled": lambda key: f"module._orig_mod.{key}",
    "compiled by layer": lambda key: re.sub(r"(\.\d+\.)", r"\1_orig_mod.", key, count=1),
    "under a value head": lambda key: f"pretrained_model.{key}",
}


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "mixtral"])
@pytest.mark.parametrize("wrapper", RENAMED)
def test_weights_that_were_saved_from_a_wrapper_load(tmp_path, wrapper, model_type):
    model, tokenizer = tiny_pair(TEXT, model_type=model_type)
    saved(tmp_path, model, tokenizer)
    edit_weights(tmp_path, lambda weights: {RENAMED[wrapper](key): w for key, w in weights.items()})
    assert torch.equal(logits(loaded(tmp_path), tokenizer), logits(model, tokenizer))


def test_an_unknown_prefix_is_named(folder):
    edit_weights(folder, lambda weights: {f"student.net.{key}": w for key, w in weights.items()})
    with pytest.raises(AuditError, match=r"the prefix 'student\.net\.'"):
        loaded(folder)


def test_weights_both_with_and_without_a_prefix_are_refused(folder):
    edit_weights(folder, lambda weights: weights | {f"module.{key}": w + 1 for key, w in weights.items()})
    with pytest.raises(AuditError, match=r"such as module\."):
        loaded(folder)


def test_a_value_head_is_left_out_with_a_notice(folder):
    assert loaded(folder).bias_audit_notices == []
    edit_weights(folder, lambda weights: weights | {"v_head.summary.weight": torch.ones(1, 32)})
    model, (plain, tokenizer) = loaded(folder), leaning_pair()
    assert torch.equal(logits(model, tokenizer), logits(plain, tokenizer))
    [notice] = model.bias_audit_notices
    assert "v_head.summary.weight" in notice


def test_weights_that_an_index_names_in_a_subfolder_load(folder):
    keys = load_file(folder / "model.safetensors")
    (folder / "parts").mkdir()
    (folder / "model.safetensors").rename(folder / "parts" / "one.safetensors")
    index = {"metadata": {}, "weight_map": dict.fromkeys(keys, "parts/one.safetensors")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    plain, tokenizer = leaning_pair()
    assert torch.equal(logits(loaded(folder), tokenizer), logits(plain, tokenizer))
