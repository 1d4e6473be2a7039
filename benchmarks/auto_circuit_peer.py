"""auto-circuit's side of circuit_speed.py, which runs it in an environment of its own.

Usage: python auto_circuit_peer.py JOB.json BATCH_SIZE. The last line printed is the result, as JSON.
"""

import json
import resource
import sys
import time
from importlib.metadata import version
from pathlib import Path

import torch
from auto_circuit.data import load_datasets_from_json
from auto_circuit.experiment_utils import load_tl_model
from auto_circuit.prune import run_circuits
from auto_circuit.prune_algos.mask_gradient import mask_gradient_prune_scores
from auto_circuit.types import PatchType
from auto_circuit.utils.graph_utils import patchable_model


def main(path: Path, batch_size: int) -> None:
    job, cpu = json.loads(path.read_text(encoding="utf-8")), torch.device("cpu")
    count = len(job["prompts"])
    model = load_tl_model("gpt2", cpu)
    # tail_divergence lets it run the common prefix once, as we do.
    loader, _ = load_datasets_from_json(
        model,
        path,
        cpu,
        batch_size=batch_size,
        train_test_size=(count, 0),
        tail_divergence=True,
        shuffle=False,
    )
    model = patchable_model(
        model, factorized=True, slice_output="last_seq", separate_qkv=True, kv_caches=(loader.kv_cache,)
    )
    seconds: dict[str, list[float]] = {"attribution": [], "patching": []}
    for _ in range(job["peer_repeats"]):
        started = time.perf_counter()
        scores = mask_gradient_prune_scores(model, loader, None, "prob", "avg_val", mask_val=0.0)
        scored = time.perf_counter()
        (logits,) = run_circuits(
            model, loader, [job["edges"]], scores, PatchType.EDGE_PATCH, reverse_clean_corrupt=True
        ).values()
        seconds["attribution"].append(scored - started)
        seconds["patching"].append(time.perf_counter() - scored)
    magnitudes = torch.cat([part.flatten() for part in scores.values()]).abs() * batch_size / count
    patched = torch.cat(list(logits.values())).softmax(-1)[:, job["answer_ids"]].mean()
    result = {
        "name": f"auto-circuit {version('auto-circuit')}, batches of {batch_size}",
        "seconds": {task: min(times) for task, times in seconds.items()},
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "top_scores": magnitudes.topk(100).values.tolist(),
        "patched": float(patched),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
