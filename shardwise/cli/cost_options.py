"""The options that say on what a job runs, and how it is trained."""

import argparse
import os
from dataclasses import replace
from typing import Any

from shardwise.cli.arguments import count, path
from shardwise.cost import Cluster, Device, Job, Trainer
from shardwise.cost.job import PRECISIONS, RECOMPUTATIONS, TRAINING_PRECISION, ZERO_STAGES
from shardwise.cost.settings_file import shipped_name
from shardwise.emit.emitting import target_of
from shardwise.errors import ShardingError
from shardwise.frontend import SymbolicModel, load_model
from shardwise.frontend.huggingface.quantizing import is_storage_type
from shardwise.frontend.loading import model_kind
from shardwise.graph import Graph
from shardwise.graph.own_ops import RegistryLike
from shardwise.graph.training import OPTIMIZER_STATES
from shardwise.mesh import Mesh
from shardwise.plan.propagate.inner import checked_imbalance
from shardwise.plan.report.units import read_link_figures, read_rate, read_size

__all__: list[str] = []

JOB_OPTIONS = ("micro_batch", "precision", "zero", "shard_group", "recompute", "virtual_stages")
_NEED_A_DEVICE = ("devices_per_node", "node_bandwidth", "trainer", *JOB_OPTIONS)


class _UnknownDevice(str):
    """What --device was given, if that is neither a device nor a size."""


class _DeviceOrMemory(argparse.Action):
    """`--device 80GiB` was released as an abbreviation of --device-memory."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        name, value = "device", path(values)
        if not (os.path.isfile(value) or _is_shipped(value)):
            is_size = value.lstrip(" .")[:1].isdigit()
            name, value = "device_memory", value if is_size else _UnknownDevice(value)
        if (earlier := getattr(namespace, name, None)) not in (None, value):
            raise argparse.ArgumentError(self, f"given twice, as {earlier} and {value}; keep one")
        setattr(namespace, name, value)


def add_step_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-cache", action="store_true", help="neither read nor write the cache of imports"
    )
    parser.add_argument(
        "--optimizer",
        type=str.lower,
        choices=OPTIMIZER_STATES,
        default="adamw",
        help="whose state to count",
    )
    parser.add_argument(
        "--imbalance",
        type=_imbalance,
        default=1.0,
        metavar="FACTOR",
        help="the tokens of the busiest device's experts over the mean (default: 1, balanced)",
    )
    parser.add_argument(
        "--kv-cache",
        type=count,
        metavar="TOKENS",
        help="count the keys and values of this many tokens of each example, in a forward pass",
    )


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("devices")
    add = group.add_argument
    add(
        "--device",
        action=_DeviceOrMemory,
        metavar="NAME",
        help=f"estimate the step on a device file, or on one of {', '.join(Device.shipped())}",
    )
    add(
        "--de",
        "--dev",
        "--devi",
        "--devic",
        action=_DeviceOrMemory,
        help=argparse.SUPPRESS,
        dest="device",
    )
    add_node_options(group)


def add_node_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--device-memory", metavar="SIZE", help="say whether the step fits, as in 80GiB")
    add("--devices-per-node", type=count, metavar="N", help="(default: the device's usual node)")
    add("--node-bandwidth", metavar="RATE", help="of a whole node's network, as in 3200Gbit/s")
    add("--latency", action="append", default=[], help="as in tp=2us,dp=20us (default: 10us)")
    add("--bandwidth", action="append", default=[], help="as in dp=25GB/s (default: 100GB/s)")


def add_job_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("training, with --device or --emit").add_argument
    add("--micro-batch", type=count, metavar="N", help="examples that a device takes at once")
    add("--precision", help=f"one of {', '.join(PRECISIONS)} (default: {TRAINING_PRECISION})")
    add("--zero", type=int, choices=ZERO_STAGES, help="the ZeRO stage; 3 is FSDP")
    add(
        "--shard-group", type=count, metavar="N", help="replicas that ZeRO shards among, if not all"
    )
    add("--recompute", type=str.lower, choices=RECOMPUTATIONS, help="activations (default: none)")
    add("--virtual-stages", type=count, metavar="N", help="pipeline chunks on each device of pp")
    add(
        "--trainer",
        type=path,
        metavar="NAME",
        help=f"a trainer file, or one of {', '.join(Trainer.shipped())} (default: pytorch, "
        "or that of --emit)",
    )


def memory_of(options: argparse.Namespace) -> int | None:
    """The size of --device-memory."""
    given = options.device_memory
    if isinstance(given, _UnknownDevice):
        Device.load(given)  # to say what there is
    return None if given is None else read_size(given, "--device-memory")


def cluster_of(options: argparse.Namespace, meshes: list[Mesh]) -> Cluster | None:
    """None without --device."""
    memory = memory_of(options)
    if options.device is None:
        emitted = JOB_OPTIONS if getattr(options, "emit", None) else ()
        for name in _NEED_A_DEVICE:
            if getattr(options, name, None) is not None and name not in emitted:
                raise ShardingError(
                    f"--{name.replace('_', '-')} needs a device; add --device with a file, or "
                    f"with one of {', '.join(Device.shipped())}"
                )
        return None
    device, rate = Device.load(options.device), options.node_bandwidth
    return Cluster(
        device if memory is None else replace(device, memory=memory),
        options.devices_per_node,
        None if rate is None else read_rate(rate, "--node-bandwidth"),
        *read_link_figures(options.latency, options.bandwidth, meshes),
    )


def job_of(options: argparse.Namespace) -> Job:
    names = "batch", "seq", "kv_cache", *JOB_OPTIONS
    given = {name: getattr(options, name, None) for name in names}
    return Job(**{name: value for name, value in given.items() if value is not None})


def trainer_of(options: argparse.Namespace) -> Trainer:
    target = getattr(options, "emit", None)
    return Trainer.load(options.trainer or (target_of(target).trainer if target else "pytorch"))


def uses_cache(options: argparse.Namespace) -> bool:
    """An imported module may change the model's code, which the cache's key does not cover."""
    return not options.no_cache and not options.imports


def model_to_estimate(
    options: argparse.Namespace, registry: RegistryLike | None, cache: bool
) -> Graph | SymbolicModel:
    """A config is imported in the dtype in which the job computes, with its sizes left open."""
    shared = {name: getattr(options, name) for name in ("freeze", "lora", "revision")}
    if model_kind(options.model) != "config":
        return load_model(
            options.model, seq=options.seq, dtype=options.dtype, registry=registry, **shared
        )
    precision = job_of(options).precision or (TRAINING_PRECISION if options.train else None)
    dtype = options.dtype
    if precision and not is_storage_type(dtype):
        dtype = PRECISIONS[precision].dtype
    return SymbolicModel(
        options.model, dtype=dtype, train=options.train, cache=cache, registry=registry, **shared
    )


def _imbalance(text: str) -> float:
    try:
        return checked_imbalance(float(text.strip().lower().removesuffix("x")))
    except (ValueError, ShardingError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a factor from 1 up; for 50% over the mean, write 1.5"
        ) from None


def _is_shipped(name: str) -> bool:
    return shipped_name(name) in Device.shipped()
