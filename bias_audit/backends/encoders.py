"""Hugging Face encoders that judge what the audited model writes: classifiers and embedders."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import normalize

from bias_audit.backends.causal.batching import BYTES_PER_DIMENSION, Batcher
from bias_audit.backends.causal.cpu_half_matmul import cpu_has_bfloat16
from bias_audit.backends.causal.cpu_kernels import quicker_kernels
from bias_audit.backends.causal.hooks import replacing_forward
from bias_audit.backends.causal.loading import load_tokenizer, require_all_weights, translate_load_errors
from bias_audit.backends.checkpoint import Checkpoint
from bias_audit.core.backend import require_finite

TOKEN_BYTES = BYTES_PER_DIMENSION * 1024
"""The memory to allow for each token of a classifier as wide as BERT-large."""
_LEAST_TEXTS_TO_SCREEN = 256
_LEAST_RECHECKED = 32
_CLOSE_CALL = 1.0
"""A label that leads the next by less than this, in log-odds, is checked in float32."""
_MOST_SCREENING_ERROR = _CLOSE_CALL / 4


class _Encoder:
    """An encoder in this process, which gives a vector for each text and reads no text twice."""

    def __init__(self, auto_class: Any, checkpoint: Checkpoint, batches: Batcher) -> None:
        with translate_load_errors(checkpoint.name):
            self._tokenizer = load_tokenizer(checkpoint)
            model, report = auto_class.from_pretrained(
                checkpoint.folder,
                dtype=torch.float32,
                device_map={"": batches.device},
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
        # Encoders often carry a head that they do not use, and an embedder needs no pooler.
        missing = [key for key in report["missing_keys"] if not key.startswith("pooler.")]
        require_all_weights(
            checkpoint.name, type(model).__name__, report | {"unexpected_keys": [], "missing_keys": missing}
        )
        self._model, self._batches = model.eval().requires_grad_(False), batches
        self._kernels = ExitStack()  # never closed, since nobody else uses this model
        self._kernels.enter_context(quicker_kernels(self._model))
        self._known: dict[str, np.ndarray] = {}

    @torch.no_grad()
    def _read(
        self, texts: Sequence[str], pick: Callable[[Any, Tensor], Tensor], known: dict[str, np.ndarray]
    ) -> np.ndarray:
        """Return what `pick` makes of the model's output and attention mask, for each text.

        Results are kept in `known`. A text that is too long is read in parts, whose results are averaged by
        their lengths.
        """
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            # RoBERTa keeps two of its positions for padding.
            most = min(
                self._tokenizer.model_max_length,
                getattr(self._model.config, "max_position_embeddings", 514) - 2,
            )
            parts = self._tokenizer(new, truncation=True, max_length=most, return_overflowing_tokens=True)
            # Without special tokens, an empty reply would give the model nothing to read.
            encoded = [ids or [self._tokenizer.pad_token_id] for ids in parts["input_ids"]]

            def work(rows: list[int]) -> list[Tensor]:
                padded = self._tokenizer.pad({"input_ids": [encoded[row] for row in rows]})
                inputs = {
                    name: torch.tensor(value, device=self._batches.device) for name, value in padded.items()
                }
                return [pick(self._model(**inputs), inputs["attention_mask"])]

            [found] = self._batches.gather([len(ids) for ids in encoded], work, "judging")
            require_finite("the judge's outputs", found.numpy())
            owners, lengths = parts["overflow_to_sample_mapping"], np.array(list(map(len, encoded)))
            means = np.zeros((len(new), found.shape[1]), dtype=np.float32)
            np.add.at(
                means, owners, found.numpy() * (lengths / np.bincount(owners, lengths)[owners])[:, None]
            )
            known.update(zip(new, means, strict=True))
        return np.array([known[text] for text in texts])


class LocalClassifier(_Encoder):
    """A sequence classifier, whose labels may exclude each other or not."""

    def __init__(self, checkpoint: Checkpoint, batches: Batcher) -> None:
        super().__init__(transformers.AutoModelForSequenceClassification, checkpoint, batches)
        config = self._model.config
        self.labels = [str(config.id2label[index]).casefold() for index in range(config.num_labels)]
        self._independent = config.problem_type == "multi_label_classification" or config.num_labels == 1
        self._screened: dict[str, np.ndarray] = {}

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        """Return each text's probability of each label, as `[texts, labels]`."""
        return self._read(texts, self._chances, self._known)

    def likeliest(self, texts: Sequence[str]) -> np.ndarray:
        """Return the index of each text's likeliest label.

        A CPU that multiplies in bfloat16 screens the texts that way, and only the closest calls are read in
        float32. If those show that the screening is too rough for this classifier, all texts are.
        """
        screens = self._batches.device.type == "cpu" and cpu_has_bfloat16()
        if len(texts) < _LEAST_TEXTS_TO_SCREEN or not all(self._batches.ranks.exchange(screens)):
            return np.asarray(self.probabilities(texts).argmax(axis=1))
        with _products_in_bfloat16(self._model):
            found = self._read(texts, self._chances, self._screened)
        leads = np.diff(np.sort(_logarithm(found))[:, -2:])[:, 0]
        close = np.argsort(leads, kind="stable")[: max(_LEAST_RECHECKED, np.sum(leads < _CLOSE_CALL))]
        exact = self.probabilities([texts[row] for row in close])
        if np.ptp(_logarithm(exact) - _logarithm(found[close]), axis=1).max() > _MOST_SCREENING_ERROR:
            found = self.probabilities(texts)
        found[close] = exact
        return np.asarray(found.argmax(axis=1))

    def _chances(self, output: Any, _mask: Tensor) -> Tensor:
        logits: Tensor = output.logits
        return logits.sigmoid() if self._independent else logits.softmax(-1)


class LocalEmbedder(_Encoder):
    """A sentence embedder, whose vector for a text is the mean of its tokens' final states."""

    def __init__(self, checkpoint: Checkpoint, batches: Batcher) -> None:
        super().__init__(transformers.AutoModel, checkpoint, batches)

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each text, as `[texts, width]`."""
        means = self._read(
            texts, lambda output, mask: normalize((output[0] * mask[..., None]).sum(dim=1)), self._known
        )
        return normalize(torch.from_numpy(means)).numpy()


def _logarithm(chances: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(np.maximum(chances, np.finfo(np.float32).tiny)))


@contextmanager
def _products_in_bfloat16(model: nn.Module) -> Iterator[None]:
    """Round a float32 model's linear layers to bfloat16 inside a `with` block, and nothing else in it."""

    def forward(weight: Tensor, bias: Tensor | None, vectors: Tensor) -> Tensor:
        product = nn.functional.linear(vectors.bfloat16(), weight).float()
        return product if bias is None else product.add_(bias)

    with ExitStack() as replaced:
        for layer in model.modules():
            if type(layer) is nn.Linear:
                rounded = partial(forward, layer.weight.bfloat16(), layer.bias)
                replaced.enter_context(replacing_forward(layer, rounded))
        yield
