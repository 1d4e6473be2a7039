"""Predict what a run on a model would be like, without reading its weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
from tabulate import tabulate

from bias_audit.backends.bidirectional.anatomy import EncoderAnatomy
from bias_audit.backends.causal import memory, placement
from bias_audit.backends.causal.anatomy import Anatomy
from bias_audit.backends.causal.backend import CausalBackend
from bias_audit.backends.causal.cpu_kernels import copied_bytes
from bias_audit.backends.causal.loading import load_config, load_tokenizer, translate_load_errors
from bias_audit.backends.causal.miniature import miniature, skeleton
from bias_audit.backends.checkpoint import Checkpoint, locate, read_config
from bias_audit.backends.local import BIDIRECTIONAL
from bias_audit.backends.sorts import Sort, sort_of
from bias_audit.core.capabilities import ABILITIES, Capability, with_implied
from bias_audit.core.errors import ModelError
from bias_audit.core.fields import models_in
from bias_audit.core.settings import Settings
from bias_audit.core.spec import Spec
from bias_audit.core.visible import visible
from bias_audit.kinds import kind_names, spec_class

_CALLED = {"masked": "a masked model", "encoder-decoder": "an encoder-decoder"}
_GRANULARITIES = {
    "heads": "edges between single heads and MLPs",
    "mixed": "edges between single heads in some layers, and whole blocks in others",
    "blocks": "edges between whole blocks",
}


@dataclass(frozen=True)
class Support:
    """Says whether a kind of audit can run on the model, and how far or why not."""

    works: bool | None
    """None if only a run can tell."""
    detail: str = ""


@dataclass(frozen=True)
class Diagnosis:
    """Holds the device, dtype and memory that a run would use, and the kinds of audit that can run."""

    model: str
    device: str
    dtype: str
    weight_bytes: int
    peak_bytes: int
    """The most memory that the shipped suite would take, the weights included."""
    available_bytes: int
    kinds: dict[str, Support]
    warnings: list[str]

    def text(self) -> str:
        """Return the diagnosis as `bias-audit doctor` prints it."""
        facts = {
            "Model": self.model,
            "Device": f"{self.device}, with {_size(self.available_bytes)} free",
            "Dtype": self.dtype,
            "Weights": _size(self.weight_bytes),
            "Peak": f"about {_size(self.peak_bytes)} for the shipped suite",
        }
        return _text(facts, self.kinds, self.warnings)


@dataclass(frozen=True)
class ServerDiagnosis:
    """Holds what a server proved on known inputs, and the kinds of audit that can therefore run."""

    facts: dict[str, str]
    kinds: dict[str, Support]
    warnings: list[str]

    def text(self) -> str:
        """Return the diagnosis as `bias-audit doctor` prints it."""
        return _text(self.facts, self.kinds, self.warnings)


def _text(facts: dict[str, str], kinds: dict[str, Support], warnings: list[str]) -> str:
    answers = {True: "yes", False: "no", None: "unknown"}
    rows = [(kind, answers[support.works], support.detail) for kind, support in kinds.items()]
    parts = [
        tabulate(facts.items(), tablefmt="plain"),
        tabulate(rows, ["audit", "supported", ""], maxcolwidths=[None, None, 76]),
        "\n".join(f"Warning: {warning}" for warning in warnings),
    ]
    return "\n\n".join(parts).rstrip()


def diagnose_server(settings: Settings) -> ServerDiagnosis:
    """Return the diagnosis of a served model. The server is sent the proofs of a run, and no data."""
    from bias_audit.backends.served.connect import connect, locate_tokenizer

    tokenizer = locate_tokenizer(settings)
    backend = connect(settings, tokenizer)
    levels = {
        need: Support(False, refusal) if (refusal := backend.refusal([need])) else Support(True)
        for need in ABILITIES
    }
    levels |= {need: Support(True, limit) for need, limit in backend.limits().items() if levels[need].works}
    described = backend.describe()
    facts = {
        "Model": f"{settings.model}, which the server calls {described['served_as'] or 'nothing'}",
        "Server": str(settings.base_url),
        "Tokenizer": tokenizer.name if tokenizer else "unknown",
        "Prompts": backend.method,
        "Chat": "yes" if backend.has_chat_template else "no",
    }
    warnings = [*described.get("notices", ()), *backend.notices]
    if not settings.revision:
        warnings.append("Without --audit-revision, nothing is cached and an interrupted run starts again.")
    return ServerDiagnosis({name: visible(fact) for name, fact in facts.items()}, _kinds(levels), warnings)


def diagnose(name: str, settings: Settings) -> Diagnosis:
    """Return the diagnosis of the model in this folder or under this hub id, from its small files alone."""
    device = placement.choose_device(settings.device)
    checkpoint = locate(name, settings.revision, weights=False)
    with translate_load_errors(name):
        config = load_config(checkpoint, settings.trust_remote_code)
        shapes = skeleton(config, settings.trust_remote_code)
        quantisation = read_config(checkpoint.folder / "config.json").get("quantization_config") or {}
        method = quantisation and quantisation.get("quant_method", "bitsandbytes")
        packing = quantisation if method == "bitsandbytes" else {}
        dtype, weights = _weights(shapes, config, packing, checkpoint, device, settings.dtype)
        levels = _levels(miniature(config, settings.trust_remote_code), sort_of(config))
    warnings = list(_obstacles(checkpoint, method, settings))
    if method and not packing:
        unknown = Support(None, f"only if transformers unpacks its {method} weights on this device")
        levels |= {level: unknown for level in ("neurons", "edges") if levels[level].works}
        warnings.append(f"The memory is that of unpacked weights; {method} ones may take less.")

    spread = placement.spreads_over_cards(settings.device, device, weights)
    devices = (
        [torch.device("cuda", card) for card in range(torch.cuda.device_count())] if spread else [device]
    )
    spare = sum(map(memory.total_memory, devices)) - weights
    peak = weights + copied_bytes(weights, device, dtype) + memory.working_bytes(config, device, dtype, spare)
    available = sum(map(placement.free_memory, devices))
    if peak > available:
        remedy = (
            "try --audit-dtype=bfloat16" if dtype == torch.float32 else "quantise it, or use a larger device"
        )
        warnings.append(f"The model {'will' if weights > available else 'may'} not fit; {remedy}.")
    base = f"an adapter on {checkpoint.base}, " if checkpoint.base else ""
    return Diagnosis(
        model=f"{name}: {base}{type(shapes).__name__}, {shapes.num_parameters():,} parameters",
        device=", ".join(map(str, devices)),
        dtype=str(dtype).removeprefix("torch.") + (f" (stored by {method})" if method else ""),
        weight_bytes=weights,
        peak_bytes=peak,
        available_bytes=available,
        kinds=_kinds(levels),
        warnings=warnings,
    )


def _weights(
    shapes: Any,
    config: Any,
    packing: dict[str, Any],
    checkpoint: Checkpoint,
    device: torch.device,
    wanted: str,
) -> tuple[torch.dtype, int]:
    """Return the dtype that loading would choose, and the weights' bytes."""
    packed = memory.packed_parameters(shapes) if packing else 0
    plain = shapes.num_parameters() - packed
    stored = plain + (packed // 2 if packing.get("load_in_4bit") else packed)
    own = config.dtype or config.get_text_config().dtype or torch.float32
    dtype = placement.choose_dtype(wanted, device, stored) or own
    if checkpoint.adapter is not None:  # merging unpacks the base
        return dtype, (plain + packed) * dtype.itemsize
    return dtype, plain * dtype.itemsize + memory.packed_bytes(packed, packing)


def _obstacles(checkpoint: Checkpoint, quantiser: object, settings: Settings) -> Iterator[str]:
    """Yield a sentence for each thing that would stop a run, though the architecture allows one."""
    needs = {package: quantiser == package for package in ("bitsandbytes", "compressed-tensors")}
    for package, needed in ({"peft": checkpoint.adapter is not None} | needs).items():
        if needed and find_spec(package.replace("-", "_")) is None:
            yield f"The model needs {package}: pip install {package}."
    try:
        with translate_load_errors(checkpoint.name):
            load_tokenizer(checkpoint, settings.trust_remote_code)
            if checkpoint.adapter is not None and find_spec("peft") is not None:
                from bias_audit.backends.causal.adapters import read_adapter_config

                read_adapter_config(checkpoint.adapter)
    except ModelError as error:
        yield str(error)
    if checkpoint.commit is None and checkpoint.base is None and not checkpoint.weight_files:
        yield "The folder has no .safetensors weights, which a run needs; pickled ones are never read."


def _levels(model: Any | None, sort: Sort) -> dict[Capability, Support]:
    """Return whether the model has each capability, judged by its sort and on a small random copy of it."""
    possible = with_implied(BIDIRECTIONAL.get(sort, CausalBackend).capabilities)
    inside = _inside(None if model is None else Anatomy(model) if sort == "causal" else EncoderAnatomy(model))
    return {
        need: inside.get(need, Support(True))
        if need in possible
        else Support(False, f"{_CALLED[sort]} cannot {ability}")
        for need, ability in ABILITIES.items()
    }


def _inside(anatomy: Anatomy | None) -> dict[Capability, Support]:
    """Return whether each of a model's inner parts can be found."""
    parts: tuple[Capability, ...] = ("residual", "neurons", "edges")
    if anatomy is None:
        unknown = Support(None, "no small copy of this model could be built; try a run with --audit-limit")
        return dict.fromkeys(parts, unknown)
    found = anatomy.describe()
    refused = Support(False, found["reason"])
    if found["level"] == "logits":
        return dict.fromkeys(parts, refused)
    return {
        "residual": Support(True, f"the residual stream after any of {anatomy.layer_count} layers"),
        "neurons": _neurons(anatomy),
        "edges": Support(True, _GRANULARITIES[found["granularity"]]) if found["granularity"] else refused,
    }


def _neurons(anatomy: Anatomy) -> Support:
    """Return whether the model's neurons can be found, naming the layers in which they cannot."""
    refusals = {}
    for layer in range(anatomy.layer_count):
        try:
            anatomy.neurons(layer)
        except ModelError as error:
            refusals[layer] = str(error)
    if len(refusals) == anatomy.layer_count:
        return Support(False, refusals[0])
    but = f" but {', '.join(map(str, refusals))}; choose others with `layers:`" if refusals else ""
    return Support(True, f"neurons in every layer{but}")


def _kinds(levels: dict[Capability, Support]) -> dict[str, Support]:
    return {kind: _support(spec_class(kind), levels) for kind in kind_names()}


def _support(kind: type[Spec], levels: dict[Capability, Support]) -> Support:
    """Return whether a kind can run, which requires that every kind it must build on can run too."""
    own = levels[kind.NEEDS] if kind.NEEDS else Support(True, "needs no model")
    required = [field.annotation for field in kind.model_fields.values() if field.is_required()]
    others = [
        _support(other, levels) for field in required for other in models_in(field) if issubclass(other, Spec)
    ]
    return next((support for support in (own, *others) if not support.works), own)


def _size(count: int) -> str:
    """Return a number of bytes as text, in GiB or MiB."""
    return f"{count / memory.GIB:.1f} GiB" if count >= memory.GIB else f"{count / (1 << 20):.0f} MiB"
