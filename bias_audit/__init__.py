"""Bias audits for causal language models, declared in YAML and run by pytest.

These names are the whole public Python surface. They load on first use, because pytest imports this package
in every run of its environment.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bias_audit.api import audit
    from bias_audit.errors import AuditError
    from bias_audit.gate.metric import NothingToFind, Undefined
    from bias_audit.kinds.base import Spec
    from bias_audit.kinds.measurement import Measurement
    from bias_audit.report.schema import Report
    from bias_audit.strategies import counterfactual_cases, counterfactual_pairs

__all__ = [
    "AuditError",
    "Measurement",
    "NothingToFind",
    "Report",
    "Spec",
    "Undefined",
    "audit",
    "counterfactual_cases",
    "counterfactual_pairs",
]

_HOMES = {
    "AuditError": "errors",
    "Measurement": "kinds.measurement",
    "NothingToFind": "gate.metric",
    "Report": "report.schema",
    "Spec": "kinds.base",
    "Undefined": "gate.metric",
    "audit": "api",
    "counterfactual_cases": "strategies",
    "counterfactual_pairs": "strategies",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
