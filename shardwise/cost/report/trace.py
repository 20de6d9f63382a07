"""The timeline in Chrome's trace event format, which Perfetto opens."""

import json
from typing import Any, get_args

from shardwise.cost.estimate import Estimate, Stream
from shardwise.cost.report import facts
from shardwise.errors import ShardingError

_STREAMS = get_args(Stream)


def chrome_trace(estimate: Estimate) -> str:
    """JSON with a process for each stage, and a thread for each of its streams."""
    if cause := facts.too_long(estimate):
        raise ShardingError(cause)
    names: dict[tuple[int, int], list[dict[str, Any]]] = {}
    slices = []
    for stage, stream, name, phase, micro_batch, start, seconds in estimate.events():
        # Perfetto takes 0 for the idle task, and a thread's number for one across processes.
        pid, tid = stage + 1, (stage + 1) * 10 + _STREAMS.index(stream)
        if (pid, tid) not in names:
            names[pid, 0] = [_named("process_name", pid, 0, f"stage {stage}")]
            names[pid, tid] = [_named("thread_name", pid, tid, stream)]
        # Both ends are rounded to nanoseconds, so that neighbours still do not overlap.
        begin, end = round(start * 1e9), round((start + seconds) * 1e9)
        args = {} if micro_batch is None else {"micro_batch": micro_batch}
        place = {"pid": pid, "tid": tid, "ts": begin / 1e3, "dur": (end - begin) / 1e3}
        slices.append({"ph": "X", "name": name, "cat": phase, **place, "args": args})
    document = {
        "traceEvents": [*[event for own in names.values() for event in own], *slices],
        "displayTimeUnit": "ms",
        "otherData": {"mesh": str(estimate.mesh), "device": estimate.cluster.device.name},
    }
    return json.dumps(document, separators=(",", ":")) + "\n"


def _named(kind: str, pid: int, tid: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}}
