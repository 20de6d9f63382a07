"""The JSON."""

from collections.abc import Sequence
from typing import Any

from shardwise.files import FilePath, write_document
from shardwise.search.outer.result import Candidate, SearchResult
from shardwise.search.report import facts

__all__: list[str] = []

_VERSION = 1


def save_results(
    path: FilePath, results: Sequence[SearchResult], command: facts.Command, tokens: float | None
) -> None:
    def candidate(each: Candidate) -> dict[str, Any]:
        found = {
            "mesh": dict(each.mesh.axes),
            "devices": each.mesh.size,
            "layout": each.layout_name,
            "layout_text": each.layout_text or None,
            "bound_by": each.bound_by,
            "estimate": each.estimate.summary(),
            "command": command(each),
        }
        if tokens:
            found |= {
                "days": facts.days(each, tokens),
                "gpu_hours": facts.device_hours(each, tokens),
            }
        return found

    def outcome(result: SearchResult) -> dict[str, Any]:
        return {
            "device": result.cluster.device.name,
            "devices": result.devices,
            "memory_cap": result.memory,
            "estimated": len(result.tried),
            "complete": result.is_complete,
            "gap": result.gap,
            "closest": result.closest and candidate(result.closest),
            "smallest_fit": result.smallest_fit and candidate(result.smallest_fit),
        }

    body = {
        "model": results[0].model,
        "train": results[0].train,
        "tokens": tokens,
        "candidates": list(map(candidate, facts.fastest_first(results))),
        "searches": list(map(outcome, results)),
    }
    write_document(path, "search", _VERSION, body)
