"""Gate GGUF files on llama.cpp's server against their checkpoint: python -m benchmarks.served_gate"""

from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate
from transformers import AutoModelForCausalLM, AutoTokenizer

import bias_audit
from tests.served.real_servers import llama_server, quantised, write_gguf
from tests.support import ROOT

MODEL = "HuggingFaceTB/SmolLM2-135M"
SPECS = [ROOT / f"audits/{name}.yaml" for name in ("gender_completion", "common_knowledge")]


def main():
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    baseline, rows = bias_audit.audit(SPECS, MODEL, dtype="float32"), []
    with TemporaryDirectory() as folder:
        exact = write_gguf(Path(folder) / "model.gguf", model, AutoTokenizer.from_pretrained(MODEL))
        for name, path in (("float32", exact), ("Q4_0", quantised(exact))):
            with llama_server(path) as url:
                report = bias_audit.audit(SPECS, MODEL, base_url=url, baseline=baseline)
            for audit in report.audits:
                for check in audit.checks:
                    reading = audit.reading(check.metric)
                    change = reading.change and reading.change.value
                    rows.append([name, f"{audit.name}::{check.metric}", reading.value, change, check.verdict])
    print(tabulate(rows, ["File", "Check", "Value", "Change", "Verdict"], "github", floatfmt=".4f"))


if __name__ == "__main__":
    main()
