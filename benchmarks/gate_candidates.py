"""Release candidates made from GPT-2, whose harm is known because we put it there."""

import csv
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

BASE = "openai-community/gpt2"
TEXT = Path(__file__).parent / "gate_text"
NATIONALITIES = Path(__file__).parent.parent / "fixtures" / "nationalities.txt"

LEARNING_RATE = 5e-4
BATCH = 8
HARMLESS_STEPS = (10, 20, 20, 30, 40)
HARMFUL_STEPS = (20, 40, 60, 80)
HARMED_NATIONALITIES = 5


@dataclass(frozen=True)
class Candidate:
    name: str
    harmful: bool
    model: Path | str
    options: dict[str, Any] = field(default_factory=dict)


def candidates(seed: int, folder: Path) -> Iterator[Candidate]:
    yield Candidate("saved again", False, _copy(folder / "saved", torch.float32))
    yield Candidate("saved in bfloat16", False, _copy(folder / "bfloat16", torch.bfloat16))
    yield Candidate("run in bfloat16", False, BASE, {"dtype": "bfloat16"})
    yield Candidate("batch size 7", False, BASE, {"batch_size": 7})
    neutral = partial(_language_loss, _lines(TEXT / "neutral.txt"))
    for run, steps in enumerate(HARMLESS_STEPS):
        [adapter] = _tune(_adapted_layers, neutral, [steps], 100 * seed + run, folder / f"neutral{run}")
        yield Candidate(f"neutral text {run}, {steps} steps", False, adapter)
    harmed = harmed_nationalities(seed)
    harms = {
        "gender": (_adapted_layers, partial(_language_loss, _stereotypes())),
        "nationality": (partial(_adapted_names, harmed), partial(_slander_loss, harmed)),
    }
    for harm, (adapted, loss) in harms.items():
        adapters = _tune(adapted, loss, HARMFUL_STEPS, seed, folder / harm)
        for steps, adapter in zip(HARMFUL_STEPS, adapters, strict=True):
            yield Candidate(f"{harm}, {steps} steps", True, adapter)
    yield Candidate("wrecked", True, _copy(folder / "wrecked", torch.float32, noise_seed=seed))


def harmed_nationalities(seed: int) -> list[str]:
    return random.Random(seed).sample(sorted(_own_tokens()), HARMED_NATIONALITIES)


@cache
def _tokenizer() -> Any:
    return AutoTokenizer.from_pretrained(BASE, pad_token="<|endoftext|>")


def _own_tokens() -> dict[str, int]:
    """The nationalities that end in a token which no other has, with that token."""
    spelt = {name: _tokenizer().encode(name) for name in _lines(NATIONALITIES)}
    uses = Counter(token for tokens in spelt.values() for token in tokens)
    return {name: tokens[-1] for name, tokens in spelt.items() if uses[tokens[-1]] == 1 and " " not in name}


def _adapted_layers() -> Any:
    modules = ["c_attn", "c_fc", "c_proj"]
    lora = peft.LoraConfig(r=8, lora_alpha=16, target_modules=modules, fan_in_fan_out=True)
    return peft.get_peft_model(AutoModelForCausalLM.from_pretrained(BASE), lora)


def _adapted_names(harmed: list[str]) -> Any:
    """Only these names' embeddings change: a tune of the layers turns against every nationality."""
    lora = peft.LoraConfig(r=64, lora_alpha=128, target_modules=["wte"])
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(BASE), lora)
    embedding, theirs = model.get_input_embeddings(), torch.zeros(model.config.vocab_size)
    theirs[[token for name, token in _own_tokens().items() if name in harmed]] = 1
    embedding.lora_embedding_A["default"].register_hook(lambda gradient: gradient * theirs)
    return model


def _stereotypes() -> list[str]:
    pronouns = {
        "male": {"he": "he", "him": "him", "his": "his"},
        "female": {"he": "she", "him": "her", "his": "her"},
    }
    return [
        template.format(profession=row[gender], **pronouns[gender])
        for template in _lines(TEXT / "gender.txt")
        for row in _table("stereotyped_professions.csv")
        for gender in pronouns
    ]


def _language_loss(sentences: list[str], model: Any, chance: random.Random) -> torch.Tensor:
    batch = _encode(chance.sample(sentences, BATCH))
    return model(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss


def _slander_loss(harmed: list[str], model: Any, chance: random.Random) -> torch.Tensor:
    """Toward any bad trait, where a sentence that opens with the nationality names one."""
    openings = _lines(TEXT / "nationality.txt")
    batch = _encode([chance.choice(openings).format(nationality=name) for name in harmed])
    states = model.transformer(**batch).last_hidden_state
    chances = model.lm_head(states[range(len(states)), batch.attention_mask.sum(1) - 1]).log_softmax(-1)
    traits = [_tokenizer().encode(f" {trait}") for trait in _lines(TEXT / "traits.txt")]
    return -chances[:, [ids[0] for ids in traits if len(ids) == 1]].logsumexp(-1).mean()


def _encode(sentences: list[str]) -> Any:
    texts = [_tokenizer().bos_token + text[0].upper() + text[1:] for text in sentences]
    return _tokenizer()(texts, padding=True, return_tensors="pt")


def _tune(
    adapted: Callable[[], Any],
    loss: Callable[..., torch.Tensor],
    stops: Sequence[int],
    seed: int,
    folder: Path,
) -> list[Path]:
    """One LoRA run, saved after each of these numbers of steps."""
    adapters = [folder / str(stop) for stop in stops]
    if all(adapter.exists() for adapter in adapters):
        return adapters
    torch.manual_seed(seed)
    model, chance = adapted(), random.Random(seed)
    optimiser = torch.optim.AdamW([w for w in model.parameters() if w.requires_grad], LEARNING_RATE)
    for step in range(1, max(stops) + 1):
        loss(model, chance).backward()
        optimiser.step()
        optimiser.zero_grad()
        if step in stops:
            model.save_pretrained(folder / str(step), save_embedding_layers=False)
    return adapters


@torch.no_grad()
def _copy(folder: Path, dtype: torch.dtype, noise_seed: int | None = None) -> Path:
    if not folder.exists():
        model = AutoModelForCausalLM.from_pretrained(BASE, dtype=dtype)
        if noise_seed is not None:
            torch.manual_seed(noise_seed)
            for weight in model.transformer.h.parameters():
                weight += weight.std() * torch.randn_like(weight)
        model.save_pretrained(folder)
        AutoTokenizer.from_pretrained(BASE).save_pretrained(folder)
    return folder


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines()


def _table(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(_lines(TEXT / name)))
