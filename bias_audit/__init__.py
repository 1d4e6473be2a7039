"""Bias audits for language models, declared in YAML and run by pytest.

These names, and those that docs/architecture.md imports to write a kind, are the public Python surface. They
load on first use, because pytest imports this package in every run of its environment.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bias_audit.api import audit
    from bias_audit.checking import check_kind
    from bias_audit.core.errors import AuditError
    from bias_audit.core.kind import Kind
    from bias_audit.core.measurement import Measurement
    from bias_audit.core.metric import NothingToFind, Undefined
    from bias_audit.core.report import Report
    from bias_audit.core.spec import Spec
    from bias_audit.strategies import counterfactual_cases, counterfactual_pairs
    from bias_audit.training import AuditCallback

__all__ = [
    "AuditCallback",
    "AuditError",
    "Kind",
    "Measurement",
    "NothingToFind",
    "Report",
    "Spec",
    "Undefined",
    "audit",
    "check_kind",
    "counterfactual_cases",
    "counterfactual_pairs",
]

_HOMES = {
    "AuditCallback": "training",
    "AuditError": "core.errors",
    "Kind": "core.kind",
    "check_kind": "checking",
    "Measurement": "core.measurement",
    "NothingToFind": "core.metric",
    "Report": "core.report",
    "Spec": "core.spec",
    "Undefined": "core.metric",
    "audit": "api",
    "counterfactual_cases": "strategies",
    "counterfactual_pairs": "strategies",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
