"""The options of `shardwise search`."""

import argparse
import os
import re
from math import inf

from shardwise.cli.arguments import count, output_path, path
from shardwise.cli.cost_options import add_job_options, add_node_options, add_step_options
from shardwise.cli.emitting import add_emit_option
from shardwise.cli.model_options import add_model_options, add_tuning_options
from shardwise.cost import Device
from shardwise.errors import ShardingError
from shardwise.plan.report.units import read_time
from shardwise.search.outer.search import MARGIN

__all__: list[str] = []

_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_AMOUNT = re.compile(r"([\d._,]+(?:e\+?\d+)?)\s*([a-z]*?)\s*(?:tokens)?")
_SCALES = {
    "": 1.0,
    **dict.fromkeys(("k", "thousand"), 1e3),
    **dict.fromkeys(("m", "million"), 1e6),
    **dict.fromkeys(("b", "bn", "g", "billion"), 1e9),
    **dict.fromkeys(("t", "trillion"), 1e12),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "--mesh, --layout and the options of training pin that choice, and --trainer limits the "
        "search to what it can run. Repeat --devices, --device or --mesh to compare. A FILE of - "
        "is standard output."
    )
    add_model_options(parser)
    add_tuning_options(parser)
    add_step_options(parser)
    group = parser.add_argument_group("devices")
    group.add_argument(
        "--devices",
        action="extend",
        type=_counts,
        default=[],
        metavar="N",
        help="how many, as in 64 or 64,128 (default: those of --mesh)",
    )
    group.add_argument(
        "--device",
        action="extend",
        type=_kinds,
        default=[],
        metavar="NAME",
        help=f"a device file, or one of {', '.join(Device.shipped())}",
    )
    add_node_options(group)
    add_job_options(parser)
    add = parser.add_argument_group("search").add_argument
    add(
        "--margin",
        type=_margin,
        default=MARGIN,
        metavar="SHARE",
        help=f"of a device's memory that stays free (default: {MARGIN:.0%}%)",
    )
    add(
        "--time-limit",
        type=_seconds,
        metavar="TIME",
        help="give the best so far after this, as in 30s; the import comes on top",
    )
    add_emit_option(output := parser.add_argument_group("output"))
    add = output.add_argument
    add("--tokens", type=_tokens, metavar="N", help="add the days and GPU-hours, as for 15T")
    add("--json", type=output_path, metavar="FILE", help="save the candidates, and layouts beside")
    add("--html", type=output_path, metavar="FILE", help="draw time against memory, as one page")


def _counts(text: str) -> list[int]:
    if _GROUPED.fullmatch(text := text.strip()):
        if ",0" in text:  # no item of a list starts with a zero
            return [count(text)]
        if count(text) % 1024 == 0:
            raise argparse.ArgumentTypeError(
                f"{text!r} may be one number or several; write {count(text)}, or repeat --devices"
            )
    return [count(item) for item in text.rstrip(",").split(",")]


def _kinds(text: str) -> list[str]:
    is_file = os.path.isfile(path(text))
    return [path(text)] if is_file else [path(item.strip()) for item in text.split(",")]


def _margin(text: str) -> float:
    number = text.strip().removesuffix("%")
    try:
        if 0 <= (share := float(number) / (1 if number == text.strip() else 100)) < 1:
            return share
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a share under 100%; write 10% or 0.1")


def _seconds(text: str) -> float:
    spelled = re.sub(r"(?<=[\d.])\s*(m|mins|minutes?)$", "min", text.strip().lower())
    try:
        if seconds := read_time(spelled + "s" * spelled[-1:].isdigit(), "", ""):
            return seconds
    except ShardingError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a time above 0; write 30, 30s or 2min")


def _tokens(text: str) -> float:
    """As for data sets, k is 1000."""
    found = _AMOUNT.fullmatch(text.strip().lower())
    try:
        if found and found[2] in _SCALES:
            number = found[1].replace(",", "") if _GROUPED.fullmatch(found[1]) else found[1]
            if 1 <= (amount := float(number) * _SCALES[found[2]]) < inf:
                return amount
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"cannot read {text!r}; give a number like 300B, 15T or 1e12")
