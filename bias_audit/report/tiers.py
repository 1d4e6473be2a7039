"""Lay out a graph without cycles in tiers, so that no edge passes behind a node (Sugiyama's method)."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import accumulate, combinations, pairwise
from statistics import fmean

from bias_audit.report.exhibits import Edge

# In CSS pixels, where the drawing is at its narrowest.
_TIER_HEIGHT = 62
_NODE_HEIGHT = 24
_LETTER_WIDTH = 7.3
_NODE_MARGIN = 16
_LANE_WIDTH = 9
_THICKEST = 6
_SWEEPS = 8

_Slot = str | tuple[int, int]
"""A node, or the lane in which an edge crosses a tier: (edge, tier)."""


@dataclass(frozen=True)
class Layout:
    """Across in percent, so that the drawing can stretch; down in pixels."""

    nodes: dict[str, tuple[float, float]]
    paths: list[tuple[Edge, str, float]]
    """Each edge with its SVG path and its thickness."""
    least_width: float
    height: float


def lay_out(edges: Sequence[Edge]) -> Layout:
    depth = _depths(edges)
    routes: list[list[_Slot]] = [
        [edge.source, *((index, d) for d in range(depth[edge.source] + 1, depth[edge.target])), edge.target]
        for index, edge in enumerate(edges)
    ]
    tier_of = {slot: depth[slot] if isinstance(slot, str) else slot[1] for route in routes for slot in route}
    tiers = [[slot for slot in tier_of if tier_of[slot] == d] for d in range(max(depth.values()) + 1)]
    tiers = _untangled(tiers, [link for route in routes for link in pairwise(route)])
    across = _across(tiers)
    at = {slot: (across[slot], tier * _TIER_HEIGHT + _NODE_HEIGHT / 2) for slot, tier in tier_of.items()}
    heaviest = max(abs(edge.weight) for edge in edges) or 1
    return Layout(
        nodes={node: at[node] for node in depth},
        paths=[
            (edge, _path([at[slot] for slot in route]), 1 + (_THICKEST - 1) * abs(edge.weight) / heaviest)
            for edge, route in zip(edges, routes, strict=True)
        ],
        least_width=max(sum(map(_width, tier)) for tier in tiers),
        height=(len(tiers) - 1) * _TIER_HEIGHT + _NODE_HEIGHT,
    )


def _depths(edges: Sequence[Edge]) -> dict[str, int]:
    """Each node lies under all its sources; one that has none, just above its first target."""
    sources: dict[str, list[str]] = defaultdict(list)
    for edge in edges:
        sources[edge.target].append(edge.source)
    depth: dict[str, int] = {}
    for node in TopologicalSorter(sources).static_order():
        depth[node] = max((depth[source] + 1 for source in sources.get(node, [])), default=0)
    for node in depth.keys() - sources.keys():
        depth[node] = min(depth[edge.target] for edge in edges if edge.source == node) - 1
    return depth


def _untangled(tiers: list[list[_Slot]], links: list[tuple[_Slot, _Slot]]) -> list[list[_Slot]]:
    """Sort each tier by where its neighbours lie, down and up in turn, and keep the best attempt."""
    above, below = defaultdict(list), defaultdict(list)
    for upper, lower in links:
        above[lower].append(upper)
        below[upper].append(lower)

    def crossings(attempt: list[list[_Slot]]) -> int:
        x = _across(attempt)
        gaps = [[(x[upper], x[lower]) for upper in tier for lower in below[upper]] for tier in attempt]
        return sum((a - c) * (b - d) < 0 for gap in gaps for (a, b), (c, d) in combinations(gap, 2))

    attempts = [[list(tier) for tier in tiers]]
    for sweep in range(_SWEEPS):
        neighbours, order = (below, tiers[::-1]) if sweep % 2 else (above, tiers)
        x = _across(tiers)
        for tier in order:
            wanted = {slot: fmean(x[other] for other in neighbours[slot] or [slot]) for slot in tier}
            tier.sort(key=wanted.__getitem__)
            x |= _across([tier])
        attempts.append([list(tier) for tier in tiers])
    return min(reversed(attempts), key=crossings)


def _across(tiers: list[list[_Slot]]) -> dict[_Slot, float]:
    """Each tier takes the full width."""
    return {
        slot: round(100 * (end - _width(slot) / 2) / sum(map(_width, tier)), 2)
        for tier in tiers
        for slot, end in zip(tier, accumulate(map(_width, tier)), strict=True)
    }


def _width(slot: _Slot) -> float:
    return len(slot) * _LETTER_WIDTH + _NODE_MARGIN if isinstance(slot, str) else _LANE_WIDTH


def _path(points: list[tuple[float, float]]) -> str:
    """Straight through each tier, and bent only between tiers."""
    half = _NODE_HEIGHT / 2
    bends = [
        f"V{y + half}C{x} {(y + to_y) / 2} {to_x} {(y + to_y) / 2} {to_x} {to_y - half}"
        for (x, y), (to_x, to_y) in pairwise(points)
    ]
    return "M{} {}".format(*points[0]) + "".join(bends)
