"""`shardwise plan`: shards a whole model, and prints what that costs."""

import argparse
import os
import sys
from itertools import chain, product

from shardwise.cli.arguments import STANDARD_STREAM, output_path
from shardwise.cli.cost_options import (
    add_cluster_options,
    add_job_options,
    add_step_options,
    cluster_of,
    job_of,
    memory_of,
    model_to_estimate,
    trainer_of,
    uses_cache,
)
from shardwise.cli.emitting import add_emit_option, saved_job, show_emitted
from shardwise.cli.model_options import (
    add_model_options,
    add_tuning_options,
    layout_names_of,
    meshes_of,
    registry_of,
)
from shardwise.cli.outputs import destination, note
from shardwise.cli.plan_output import Case, answer
from shardwise.cli.progress import progress
from shardwise.cost import Device, Estimator
from shardwise.cost.report import chrome_trace
from shardwise.emit import emit
from shardwise.errors import ShardingError
from shardwise.files import show, write_atomically
from shardwise.frontend.loading import (
    HF_LAYOUT,
    default_batch,
    layout_for,
    load_layout,
    load_model,
    model_kind,
)
from shardwise.mesh import Mesh
from shardwise.plan import Graph, Plan, Planner, TrainingGraph
from shardwise.plan.plan_file import has_estimate, save_plan
from shardwise.plan.report.destinations import check_destinations, path_for
from shardwise.plan.report.text import printable
from shardwise.plan.report.units import read_links

__all__ = ["add_arguments", "run"]

_REPORT_OPTIONS = (
    "model",
    "package",
    "imports",
    "no_cache",
    "device_memory",
    "kv_cache",
    "why",
    "emit",
    "json",
    "html",
    "save_graph",
)
_WITHOUT_ESTIMATE = (
    "{} was saved with --device, and this is not its estimate: it is one micro-batch through all "
    "layers, with no pipeline, ZeRO, recomputation or master weights. For the estimate, see the "
    "file's key 'estimate', or plan the model again"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Repeat --mesh or --layout to compare. A FILE of - is standard output."
    add_model_options(parser)
    add_tuning_options(parser)
    parser.add_argument("--t", action="store_true", dest="train", help=argparse.SUPPRESS)
    add_step_options(parser)
    add_cluster_options(parser)
    add_job_options(parser)
    add_emit_option(output := parser.add_argument_group("output"))
    add = output.add_argument
    add(
        "--why",
        action="append",
        default=[],
        metavar="NAME",
        help="in place of the report, trace a tensor, a module, a collective's number, or peak",
    )
    add("--json", type=output_path, metavar="FILE", help="save the plan")
    add("--html", type=output_path, metavar="FILE", help="write the report as one page")
    add("--trace", type=output_path, metavar="FILE", help="write the timeline, for Perfetto")
    add(
        "--save-graph",
        type=output_path,
        metavar="FILE",
        help="save the graph, to plan it again without PyTorch",
    )


def run(options: argparse.Namespace) -> int:
    # All that can be checked is checked before the import, which takes seconds.
    meshes = meshes_of(options)
    memory = memory_of(options)
    _check_combination(options)
    outputs = options.json, options.html, options.trace
    if not meshes and (not options.save_graph or any(outputs) or options.why or options.emit):
        if os.path.isfile(options.model) and model_kind(options.model) == "plan":
            return _report_saved(options, memory)
        raise ShardingError("give a mesh, as in --mesh dp=2,tp=4")
    links = read_links(options.latency, options.bandwidth, meshes)
    cluster, job = cluster_of(options, meshes), job_of(options)
    trainer = trainer_of(options) if cluster else None
    names = layout_names_of(options)
    layouts = {name: load_layout(name) for name in names if name != HF_LAYOUT}
    pairs = list(product(names, meshes))
    if options.emit and len(pairs) > 1:
        raise ShardingError("--emit takes one plan; give one --mesh and one --layout")
    files = [
        [path and path_for(path, mesh, meshes, name, names) for path in outputs]
        for name, mesh in pairs
    ]
    prints_a_file = _check_outputs([*chain(*files), options.save_graph], options)

    cache = uses_cache(options)
    cases: list[Case] = []
    if cluster and meshes:
        with progress(f"importing {options.model}"):
            model = model_to_estimate(options, registry_of(options), cache)
            if HF_LAYOUT in names:
                graph = model if isinstance(model, Graph) else model.graph(seq=options.seq)
                layouts[HF_LAYOUT] = layout_for(graph, HF_LAYOUT)
        estimator = Estimator(
            model, train=options.train, optimizer=options.optimizer, imbalance=options.imbalance
        )
        for name, mesh in pairs:
            with progress(f"planning on {mesh}"):
                # The plan is first, as its errors name the mesh with all its replicas.
                plan = estimator.plan(cluster, mesh, layouts[name], job)
                estimate = estimator.estimate(cluster, mesh, layouts[name], job, trainer)
            cases.append(Case(plan, name, estimate))
        _save_graph(cases[0].plan.graph, options.save_graph)
    else:
        graph = _imported(options, meshes, cache)
        _save_graph(graph, options.save_graph)
        if not meshes:
            return 0
        if HF_LAYOUT in names:
            layouts[HF_LAYOUT] = layout_for(graph, HF_LAYOUT)
        training = TrainingGraph(graph, train=options.train, optimizer=options.optimizer)
        planner = Planner(training, imbalance=options.imbalance)
        for name, mesh in pairs:
            with progress(f"planning on {mesh}"):
                plan = planner.plan(mesh, layouts[name], links=links[meshes.index(mesh)])
            cases.append(Case(plan, name, None, memory, options.kv_cache))
    emitted = options.emit and emit(options.emit, cases[0].plan, cases[0].estimate or job)
    text = "" if emitted else answer(cases, options.why)
    for case, paths in zip(cases, files):
        _save(case, *paths)
    if emitted:
        show_emitted(emitted)
    elif not prints_a_file:
        show(text)
    return 0


def _check_combination(options: argparse.Namespace) -> None:
    if options.kv_cache and options.train:
        raise ShardingError("training keeps no key/value cache; leave out --kv-cache or --train")
    if options.trace and options.device is None:
        raise ShardingError(
            "--trace needs a device; add --device with a file, or with one of "
            + ", ".join(Device.shipped())
        )


def _imported(options: argparse.Namespace, meshes: list[Mesh], cache: bool) -> Graph:
    with progress(f"importing {options.model}"):
        return load_model(
            options.model,
            batch=default_batch(options.model, meshes) if options.batch is None else options.batch,
            seq=options.seq,
            dtype=options.dtype,
            train=options.train,
            cache=cache,
            registry=registry_of(options),
            freeze=options.freeze,
            lora=options.lora,
            revision=options.revision,
        )


def _report_saved(options: argparse.Namespace, memory: int | None) -> int:
    """Show a saved plan as it is, without planning."""
    parser = argparse.ArgumentParser()
    add_arguments(parser)
    for name, value in vars(options).items():
        if name not in _REPORT_OPTIONS and value != parser.get_default(name):
            raise ShardingError(
                f"{options.model} is a saved plan, which --{name.replace('_', '-')} cannot change; "
                "give a mesh, as in --mesh dp=2,tp=4, to plan its graph again"
            )
    prints_a_file = _check_outputs([options.json, options.html, options.save_graph], options)
    plan = Plan.load(options.model, registry=registry_of(options))
    if has_estimate(options.model):
        print(printable(_WITHOUT_ESTIMATE.format(options.model)), file=sys.stderr)
    case = Case(plan, None, None, memory, options.kv_cache)
    emitted = options.emit and emit(options.emit, plan, saved_job(options.model))
    text = "" if emitted else answer([case], options.why)
    _save_graph(plan.graph, options.save_graph)
    _save(case, options.json, options.html)
    if emitted:
        show_emitted(emitted)
    elif not prints_a_file:
        show(text)
    return 0


def _save_graph(graph: Graph, name: str | None) -> None:
    if name:
        graph.save(path := destination(name))
        note("saved the graph", path)


def _save(case: Case, json: str | None, html: str | None, trace: str | None = None) -> None:
    if trace and case.estimate:  # first, as it may be refused
        with progress("laying out the timeline"):
            events = chrome_trace(case.estimate)
        write_atomically(path := destination(trace), events)
        note("wrote the timeline", path)
    if json:
        save_plan(case.plan, path := destination(json), **case.figures())
        note("saved the plan", path)
    if html:
        with progress("drawing the page"):
            page = case.page()
        write_atomically(path := destination(html), page)
        note("wrote the page", path)


def _check_outputs(files: list[str | None], options: argparse.Namespace) -> bool:
    """Whether one of the files is standard output, and so takes the report's place."""
    printed = files.count(STANDARD_STREAM)
    if printed + bool(options.why) + bool(options.emit) > 1:
        raise ShardingError(
            "'-' is standard output, which takes one thing: one file of one plan, or --why, or "
            "--emit; give the others a file's name"
        )
    written = [name for name in files if name != STANDARD_STREAM]
    check_destinations(written, [options.model, *options.layout])
    return printed > 0
