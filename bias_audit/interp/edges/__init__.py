"""Edge attribution and patching (Syed et al. 2023; Hanna et al. 2024) by hooks on a stock model.

    graph = Graph(anatomy.wiring)
    pairs = Pairs.of(clean_ids, corrupt_ids, graph.device)
    scores = attribute(graph, pairs, objective)
    final = Patcher(graph, pairs).run(Patch.of(graph, strongest(scores)[:400]))

An edge is an index into `scores`; a set of edges is a tensor of indices on the CPU.
"""

from bias_audit.interp.edges.attribution import attribute
from bias_audit.interp.edges.graph import Graph, strongest
from bias_audit.interp.edges.pairs import Pairs
from bias_audit.interp.edges.patch import Patch
from bias_audit.interp.edges.patcher import Patcher

__all__ = ["Graph", "Pairs", "Patch", "Patcher", "attribute", "strongest"]
