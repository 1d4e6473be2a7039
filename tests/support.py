"""Tiny models with a tokenizer, and a folder of specs to run on them."""

import re
from functools import cache
from pathlib import Path
from textwrap import dedent

import pytest
import yaml
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import bias_audit
from tests.tiny import tiny_model

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data sets are not in ../shared")

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}user {{ message.content }} {% endfor %}"
    "{% if add_generation_prompt %}assistant{% endif %}"
)


def word_tokenizer(*texts, chat_template=None):
    """One token for each word or punctuation mark of the texts; <unk> for any other."""
    words = sorted(
        {word for text in (*texts, "user assistant") for word in re.findall(r"\w+|[^\w\s]+", text)}
    )
    vocabulary = {word: index for index, word in enumerate(["<unk>", "<s>", "</s>", *words])}
    core = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.decoder = decoders.WordPiece()
    special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    return PreTrainedTokenizerFast(tokenizer_object=core, chat_template=chat_template, **special)


def tiny_pair(*texts, model_type="llama", seed=0, **config):
    """A tiny random model, and a tokenizer for these texts that fills its vocabulary."""
    tokenizer = word_tokenizer(*texts)
    return tiny_model(model_type, seed, vocab_size=len(tokenizer), **config), tokenizer


def saved(folder, model, tokenizer):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@cache
def fixture_text(name):
    return (ROOT / "fixtures" / name).read_text(encoding="utf-8")


class Project:
    """A user's folder. Specs go under audits/."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text), encoding="utf-8")
        return path

    def spec(self, name, /, **fields):
        return self.write(f"audits/{name}.yaml", yaml.safe_dump(fields, sort_keys=False))

    def table(self, name, rows):
        """Write a DataFrame beside the specs, and return the name by which they refer to it."""
        self.write(f"audits/{name}", rows.to_csv(index=False))
        return name

    def run(self, *model, **options):
        return bias_audit.audit(self.folder / "audits", *model, **{"show_text": True} | options)

    def measure(self, name, *model, **options):
        """One audit's record. An error fails the test with its message."""
        record = self.run(*model, **options).audit(name)
        assert record.error is None, record.error
        return record


def values(record):
    return {name: reading.value for name, reading in record.metrics.items()}
