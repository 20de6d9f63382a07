"""`shardwise search`: finds the fastest meshes, layouts and settings for a job."""

import argparse
import os
import sys
import time
from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import product
from math import lcm

from shardwise.cli.arguments import STANDARD_STREAM
from shardwise.cli.cost_options import (
    JOB_OPTIONS,
    cluster_of,
    job_of,
    model_to_estimate,
    uses_cache,
)
from shardwise.cli.emitting import show_emitted
from shardwise.cli.model_options import meshes_of, registry_of
from shardwise.cli.outputs import destination, note
from shardwise.cli.plan_arguments import PlanArguments
from shardwise.cli.progress import progress
from shardwise.cli.search_options import add_arguments
from shardwise.cost import Cluster, Device, Estimator, Trainer
from shardwise.emit import Emitted, emit
from shardwise.errors import ShardingError
from shardwise.files import show, write_atomically
from shardwise.frontend.loading import HF_LAYOUT, layout_for
from shardwise.graph import Graph
from shardwise.mesh import Mesh
from shardwise.plan import Layout
from shardwise.plan.report.destinations import check_destinations
from shardwise.plan.report.text import joined
from shardwise.search import Candidate, SearchResult, html_report, search, text_report
from shardwise.search.outer.search import checked_devices
from shardwise.search.outer.space import USUAL_AXES, first_graph
from shardwise.search.report.document import save_results
from shardwise.search.report.facts import fastest_first
from shardwise.search.report.text import commands_text, recommended

__all__ = ["add_arguments", "run"]

_Case = tuple[Cluster, int, Mesh | None]
_NOTHING_FITS = 1
_MOMENT = 1e-3  # the time limit of a search that starts after the limit of all


def run(options: argparse.Namespace) -> int:
    # All that can be checked is checked before the import, which takes seconds.
    import_module("highspy")
    meshes, job = meshes_of(options), job_of(options)
    if job.kv_cache and options.train:
        raise ShardingError("training keeps no key/value cache; leave out --kv-cache or --train")
    if not (options.devices or meshes):
        raise ShardingError("give the number of devices, as in --devices 64")
    clusters = _clusters(options, meshes)
    counts = [*dict.fromkeys(options.devices)] or [None]
    pins: list[Mesh | None] = [*meshes] or [None]
    cases = [(c, checked_devices(n, mesh), mesh) for c, n, mesh in product(clusters, counts, pins)]
    trainer = None if options.trainer is None else Trainer.load(options.trainer)
    for name in {*options.layout} - {HF_LAYOUT}:
        Layout.load(name)
    files = [name for name in (options.json, options.html) if name not in (None, STANDARD_STREAM)]
    printed = [options.json, options.html].count(STANDARD_STREAM)
    if printed + bool(options.emit) > 1:
        raise ShardingError(
            "'-' is standard output, which takes one file, or --emit; give the others a file's name"
        )
    check_destinations(files, [options.model, *options.layout, *options.device, options.trainer])

    estimator, graph = _imported(options)
    results = list(_searched(options, estimator, graph, cases, trainer))
    best = next(iter(fastest_first(results)), None)
    emitted = options.emit and best and _emitted(options.emit, estimator, best)
    beside = next((name for name in files if os.path.isfile(name) or not os.path.exists(name)), "")
    command = PlanArguments(options, clusters, os.path.splitext(beside)[0] or "found")
    sections = [text_report(results, tokens=options.tokens)]
    if beside:
        _save_layouts(results, command)
    else:
        texts = {command.layout_file(each): each.layout_text for _, each in recommended(results)}
        sections += [
            joined([[f"Save this as {name}, or let --json write it:", "", *text.splitlines()]])
            for name, text in texts.items()
            if text
        ]
    if options.json:
        save_results(path := destination(options.json), results, command, options.tokens)
        note("saved the candidates", path)
    if options.html:
        page = html_report(results, tokens=options.tokens, command=command)
        write_atomically(path := destination(options.html), page)
        note("wrote the page", path)
    report = "\n\n".join([*sections, commands_text(results, command)])
    if options.emit:
        print(report, file=sys.stderr)
    elif not printed:
        show(report)
    if emitted:
        show_emitted(emitted)
    return 0 if best else _NOTHING_FITS


def _clusters(options: argparse.Namespace, meshes: list[Mesh]) -> dict[Cluster, str]:
    """Each with its --device."""
    if not options.device:
        raise ShardingError(
            f"give --device with a file, or with one of {', '.join(Device.shipped())}"
        )
    any_mesh, found = Mesh(dict.fromkeys(USUAL_AXES, 1)), {}
    for name in options.device:
        own = argparse.Namespace(**vars(options) | {"device": name})
        if cluster := cluster_of(own, [any_mesh, *meshes]):
            found[cluster] = name
    return found


def _imported(options: argparse.Namespace) -> tuple[Estimator, Graph]:
    cache = uses_cache(options)
    with progress(f"importing {options.model}"):
        model = model_to_estimate(options, registry_of(options), cache)
        estimator = Estimator(
            model, train=options.train, optimizer=options.optimizer, imbalance=options.imbalance
        )
        return estimator, first_graph(estimator, options.micro_batch, options.seq)


def _searched(
    options: argparse.Namespace,
    estimator: Estimator,
    graph: Graph,
    cases: Sequence[_Case],
    trainer: Trainer | None,
) -> Iterator[SearchResult]:
    layouts = [_own_layout(graph) if n == HF_LAYOUT else n for n in dict.fromkeys(options.layout)]
    batch = options.batch
    if batch is None and estimator._graph is None:  # one for all, so that steps compare
        batch = lcm(*[devices for _, devices, _ in cases]) * (options.micro_batch or 1)
    settings = {name: getattr(options, name) for name in ("seq", "kv_cache", *JOB_OPTIONS)}
    start, limit = time.monotonic(), options.time_limit
    for at, (cluster, devices, mesh) in enumerate(cases):
        left = limit and max((start + limit - time.monotonic()) / (len(cases) - at), _MOMENT)
        with progress(f"searching on {devices:,} {cluster.device.name}") as advance:
            result = search(
                estimator,
                cluster,
                devices,
                batch=batch,
                trainer=trainer,
                target=options.emit,
                mesh=mesh,
                layout=layouts,
                margin=options.margin,
                time_limit=left,
                progress=advance,
                **settings,
            )
        yield result


def _emitted(target: str, estimator: Estimator, best: Candidate) -> Emitted:
    plan = estimator.plan(best.estimate.cluster, best.mesh, best.layout, best.job)
    return emit(target, plan, best.estimate)


def _own_layout(graph: Graph) -> Layout:
    layout = layout_for(graph, HF_LAYOUT)
    layout.name = HF_LAYOUT  # as a command names it
    return layout


def _save_layouts(results: Sequence[SearchResult], command: PlanArguments) -> None:
    named: list[Candidate | None] = []
    for result in results:
        named += [*result.candidates, result.closest, result.smallest_fit]
    texts = {command.layout_file(c): c.layout_text for c in named if c and c.layout_text}
    for name, text in texts.items():
        write_atomically(name, text)
        note("wrote a layout", name)
