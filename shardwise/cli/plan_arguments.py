"""The `plan` command that estimates a search's candidate again."""

import argparse
import os
from hashlib import sha256

from shardwise.cost import Cluster
from shardwise.search import Candidate

__all__: list[str] = []

# The options that a search passes on as they were given, with their defaults.
_PASSED_ON: dict[str, object] = {
    **dict.fromkeys(("seq", "precision", "trainer", "dtype", "lora", "revision", "kv_cache")),
    **dict.fromkeys(("package", "device_memory", "devices_per_node", "node_bandwidth")),
    "optimizer": "adamw",
    "imbalance": 1.0,
}


class PlanArguments:
    """`devices` has each cluster's --device. Layout files are named after `stem`."""

    def __init__(self, options: argparse.Namespace, devices: dict[Cluster, str], stem: str) -> None:
        self._options, self._devices, self._stem = options, devices, stem

    def __call__(self, candidate: Candidate) -> list[str]:
        options, job, cluster = self._options, candidate.job, candidate.estimate.cluster
        named: list[tuple[str, object]] = [
            ("device", self._devices[cluster]),
            ("mesh", candidate.mesh),
            ("layout", self.layout_file(candidate) or candidate.layout_name),
            ("batch", job.batch),
            ("micro_batch", job.micro_batch),
            *[("zero", job.zero)] * bool(options.train or job.zero),
            *[("shard_group", job.shard_group)] * bool(job.shard_group),
            *[("recompute", job.recompute)] * options.train,
            *[("virtual_stages", job.virtual_stages)] * (job.virtual_stages > 1),
        ]
        given = vars(options).copy()
        if options.emit and not options.trainer:  # which brings its own
            given["trainer"] = candidate.estimate.trainer.name
        named += [(name, given[name]) for name, usual in _PASSED_ON.items() if given[name] != usual]
        named += [("freeze", each) for each in options.freeze]
        named += [("import", each) for each in options.imports]
        links = ("latency", cluster.latencies, "s"), ("bandwidth", cluster.bandwidths, "B/s")
        for name, figures, unit in links:  # `plan` refuses axes that its mesh lacks
            items = [f"{a}={figures[a]!r}{unit}" for a in candidate.mesh.names if a in figures]
            named += [(name, ",".join(items))] * bool(items)
        model = f".{os.sep}" * options.model.startswith("-") + options.model
        found = ["plan", model, *["--train"] * options.train, *["--no-cache"] * options.no_cache]
        for name, value in named:
            flag = f"--{name.replace('_', '-')}"
            found += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
        return found

    def layout_file(self, candidate: Candidate) -> str:
        """Named by its text, so that no search replaces a file which an older command names."""
        text = candidate.layout_text
        return text and f"{self._stem}.{sha256(text.encode()).hexdigest()[:8]}.yaml"
