"""What the text and the page both say about an estimate."""

from shardwise.cost.estimate import Estimate, StageMemory
from shardwise.cost.network import Network
from shardwise.cost.timeline import PIPELINE_AXIS
from shardwise.plan.report.footprint import KV_CACHE, cache_text, fit_text
from shardwise.plan.report.peak import Group, groups_of
from shardwise.plan.report.totals import counted
from shardwise.plan.units import size_text, three_digits

# The errors on published runs of models left out of the fit, as docs/costs.md gives them.
TIME_ERROR, MEMORY_ERROR, RARE_ERROR = 0.07, 0.05, 0.16
USUAL_ERROR = 0.10  # most of them are within this share, so a closer verdict is open

SLACK = "allocator's slack"
_GROUPS = {"kv_cache": KV_CACHE}
_MOST_PASSES = 1 << 16  # of a micro-batch through a layer, each of which has tens of events


def devices_text(estimate: Estimate) -> str:
    size, cluster = estimate.mesh.size, estimate.cluster
    return f"{size:,} {cluster.device.name} in {counted(-(-size // cluster.node_size), 'node')}"


def pipeline_axis(estimate: Estimate) -> str | None:
    return PIPELINE_AXIS if len(estimate.stages) > 1 else None


def batch_text(estimate: Estimate) -> str:
    job, count = estimate.job, estimate.micro_batches
    tokens = f" of {job.seq:,} tokens" if job.seq else ""
    taken = f"{count:,} micro-batch{'es' * (count != 1)} of {job.micro_batch:,}"
    return f"A batch of {counted(job.batch or 1, 'example')}{tokens}; a device takes {taken}"


def settings_text(estimate: Estimate, train: bool, with_zero: bool = True) -> str:
    job = estimate.job
    parts = [f"Precision {job.precision or 'as stored'}"]
    parts += [f"recomputation {job.recompute}"] * train
    parts.append(f"trainer {estimate.trainer.name}")
    if with_zero and (train or job.zero):
        parts.append(f"ZeRO {job.zero}" + f" among {job.shard_group}" * bool(job.shard_group))
    parts += [f"{job.virtual_stages} virtual stages"] * (job.virtual_stages > 1)
    return ", ".join(parts) + f". {cache_text(job.kv_cache)}" * (not train)


def rate_of(estimate: Estimate) -> tuple[str, float]:
    """A unit, and how many of them a second go through all the devices."""
    if estimate.tokens_per_second is None:
        return "examples", (estimate.job.batch or 1) / estimate.step_seconds
    return "tokens", estimate.tokens_per_second


def verdict(estimate: Estimate, train: bool) -> str:
    close = ", which is too close to be sure" * is_close(estimate)
    said = f"{fit_text(estimate.reserved_bytes, estimate.cluster.device.memory)}{close}."
    if train or estimate.job.kv_cache:
        return said
    return f"{said} That is with no {KV_CACHE}; --kv-cache counts one."


def is_close(estimate: Estimate) -> bool:
    margin = abs(estimate.cluster.device.memory - estimate.reserved_bytes)
    return margin < USUAL_ERROR * estimate.reserved_bytes


def error_text(train: bool) -> str:
    found = (
        f"off by {TIME_ERROR:.0%} in time and {MEMORY_ERROR:.0%} in memory on average, and one in "
        f"ten by {RARE_ERROR:.0%} or more"
    )
    if train:
        return f"These are estimates. Those of published runs were {found}."
    return (
        f"These are estimates, and no measured run checks a forward pass. Training's were {found}."
    )


def time_parts(estimate: Estimate) -> dict[str, float]:
    return {
        "compute": estimate.compute_seconds,
        "exposed communication": estimate.exposed_seconds,
        "pipeline bubble": estimate.bubble_seconds,
    }


def accumulation_text(estimate: Estimate, train: bool) -> str:
    """What the collectives of one micro-batch do not show of a step."""
    if (count := estimate.micro_batches) == 1:
        return ""
    once = ", but reduces the parameters' gradients once" * (train and (estimate.job.zero or 0) < 2)
    return f"A step has {count:,} micro-batches{once}."


def memory_parts(memory: StageMemory) -> dict[str, int]:
    """They add up to what is reserved."""
    fields = "parameters", "optimizer", "kv_cache", "gradients", "activations", "temporaries"
    parts = {_GROUPS.get(field, field): getattr(memory, field) for field in fields}
    return parts | {SLACK: memory.reserved - memory.peak}


def fullest_stage(estimate: Estimate) -> int:
    """The one that decides the verdict."""
    return [stage.memory.reserved for stage in estimate.stages].index(estimate.reserved_bytes)


def peak_sentence(estimate: Estimate) -> str:
    at = fullest_stage(estimate)
    memory, stage = estimate.stages[at].memory, f", on stage {at}" * (len(estimate.stages) > 1)
    return (
        f"The peak is {size_text(memory.peak)}, in {memory.moment}{stage}; "
        f"{size_text(memory.reserved)} are reserved."
    )


def held_at_peak(estimate: Estimate) -> list[Group]:
    at = fullest_stage(estimate)
    held = [(_GROUPS.get(x.group, x.group), *x[1:]) for x in estimate.live_tensors(at)]
    totals = memory_parts(estimate.stages[at].memory)
    del totals[SLACK]
    return groups_of(held, totals)


def warnings_of(estimate: Estimate) -> list[str]:
    cluster, messages = estimate.cluster, [warning.message for warning in estimate.warnings]
    for axis in filter(estimate.mesh.axes.__contains__, cluster.bandwidths):
        group, rate = Network(cluster, estimate.mesh).group((axis,)), cluster.bandwidths[axis]
        if group.nodes > 1 and rate > (network := cluster.network_bandwidth * group.per_node):
            messages.append(
                f"{axis} spans {group.nodes} nodes, between which it has "
                f"{three_digits(network / 1e9)} GB/s, but it is timed at the "
                f"{three_digits(rate / 1e9)} GB/s of --bandwidth; leave that out, or give "
                "--node-bandwidth"
            )
    return messages


def too_long(estimate: Estimate) -> str:
    """Why the timeline cannot be laid out, or nothing."""
    layers = sum([max(stage.layers, 1) for stage in estimate.stages])
    if estimate.micro_batches * layers <= _MOST_PASSES:
        return ""
    return (
        f"a timeline of {counted(layers, 'layer')} holds at most {_MOST_PASSES // layers:,} "
        f"micro-batches, and this step has {estimate.micro_batches:,}; give a smaller batch"
    )
