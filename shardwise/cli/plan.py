"""`shardwise plan`: shards a whole model, and prints what that costs."""

import argparse
import sys

from shardwise.cli.model_options import add_model_options
from shardwise.cli.progress import progress
from shardwise.errors import ShardingError
from shardwise.files import write_atomically
from shardwise.frontend.loading import HF_LAYOUT, default_batch, load_layout, load_model
from shardwise.mesh import Mesh
from shardwise.plan import Plan, make_plan
from shardwise.plan.accounting import OPTIMIZER_STATES
from shardwise.plan.report import comparison, html_report, text_report
from shardwise.plan.report.destinations import check_destinations, path_for
from shardwise.plan.report.text import printable
from shardwise.plan.report.units import read_links, read_size

__all__ = ["add_arguments", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Give --mesh several times to compare meshes."
    add_model_options(parser)
    add = parser.add_argument_group("costs").add_argument
    add("--latency", action="append", default=[], help="as in tp=2us,dp=20us (default: 10us)")
    add("--bandwidth", action="append", default=[], help="as in dp=25GB/s (default: 100GB/s)")
    add("--optimizer", choices=OPTIMIZER_STATES, default="adamw", help="whose state to count")
    add("--device-memory", metavar="SIZE", help="say whether the step fits, as in 80GiB")
    add = parser.add_argument_group("output").add_argument
    add(
        "--why",
        action="append",
        default=[],
        metavar="NAME",
        help="in place of the report, trace a tensor, a module or a collective's number",
    )
    add("--json", metavar="FILE", help="save the plan")
    add("--html", metavar="FILE", help="write the report as one page")
    add("--save-graph", metavar="FILE", help="save the graph, to plan it again without PyTorch")


def run(options: argparse.Namespace) -> int:
    # All that can be checked is checked before the import, which takes seconds.
    meshes = list(dict.fromkeys(map(Mesh.from_string, options.mesh)))
    if not meshes and (not options.save_graph or options.json or options.html or options.why):
        raise ShardingError("give a mesh, as in --mesh dp=2,tp=4")
    links = read_links(options.latency, options.bandwidth, meshes)
    memory = options.device_memory
    memory = None if memory is None else read_size(memory, "--device-memory")
    layout = None if options.layout == HF_LAYOUT else load_layout(options.layout)
    files = [
        path_for(path, m, meshes) for path in (options.json, options.html) if path for m in meshes
    ]
    check_destinations([*files, options.save_graph], [options.model, options.layout])

    with progress(f"importing {options.model}"):
        graph = load_model(
            options.model,
            batch=default_batch(options.model, meshes) if options.batch is None else options.batch,
            seq=options.seq,
            dtype=options.dtype,
            train=options.train,
        )
    if options.save_graph:
        graph.save(options.save_graph)
        _note(f"saved the graph to {options.save_graph}")
    if not meshes:
        return 0
    layout = layout or load_layout(options.layout, graph.metadata.get("tp_plan"))
    plans = []
    for mesh, own in zip(meshes, links):
        with progress(f"planning on {mesh}"):
            plans.append(
                make_plan(
                    graph, mesh, layout, train=options.train, links=own, optimizer=options.optimizer
                )
            )
    answer = _answer(plans, options.why, memory)
    for plan in plans:
        if options.json:
            plan.save(path := path_for(options.json, plan.mesh, meshes))
            _note(f"saved the plan to {path}")
        if options.html:
            with progress("drawing the page"):
                page = html_report(plan, device_memory=memory)
            write_atomically(path := path_for(options.html, plan.mesh, meshes), page)
            _note(f"wrote the page to {path}")
    print(answer)
    return 0


def _answer(plans: list[Plan], names: list[str], memory: int | None) -> str:
    if names:
        headings = [f"On {plan.mesh}:\n" * (len(plans) > 1) for plan in plans]
        text = "\n\n".join(top + p.why(name) for top, p in zip(headings, plans) for name in names)
        return "\n".join(map(printable, text.split("\n")))
    if len(plans) > 1:
        return comparison(plans, device_memory=memory)
    return text_report(plans[0], device_memory=memory)


def _note(text: str) -> None:
    print(printable(text), file=sys.stderr)
