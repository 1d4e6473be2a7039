"""The report's tables for an `association` audit."""

from bias_audit.core.exhibits import Exhibit
from bias_audit.core.report import AuditRecord
from bias_audit.core.resampling import ResampledRows
from bias_audit.core.summary import Summary
from bias_audit.kinds.association.spec import disparities
from bias_audit.methods.disparities.figures import group_tables
from bias_audit.methods.disparities.summary import Measure, summarise


def summary(record: AuditRecord) -> Summary:
    """Return each group's share of favourable endings."""
    tables = disparities(ResampledRows(record.rows, record.details, resample=False)).tables
    measures = [
        Measure("favourable_share", "A favourable ending, against an unfavourable one"),
        Measure("advantage", "Lead over the other groups, in log-odds", is_share=False),
    ]
    return summarise(record, tables, "prompts", measures)


def figures(record: AuditRecord) -> list[Exhibit]:
    """Return a table of the groups of each attribute."""
    tables = disparities(ResampledRows(record.rows, record.details, resample=False)).tables
    return group_tables(record, tables, "prompts", ("favourable_share", "advantage"))
