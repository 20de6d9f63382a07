"""`shardwise run`: runs a plan on local processes, and checks its values and its collectives."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from itertools import product, zip_longest
from typing import TYPE_CHECKING

from shardwise.cli.importing import import_modules
from shardwise.cli.model_options import add_model_options, layout_names_of, meshes_of, registry_of
from shardwise.cli.progress import progress
from shardwise.errors import ShardingError
from shardwise.files import show
from shardwise.frontend.loading import HF_LAYOUT, default_batch, load_layout
from shardwise.plan.report.text import printable, table
from shardwise.plan.report.units import read_time

if TYPE_CHECKING:
    from shardwise.torch.trial import Trial
    from shardwise.torch.trial_step import Transfer

__all__ = ["add_arguments", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit code is 1 if the values or the collectives differ."
    add_model_options(parser)
    add = parser.add_argument
    add(
        "--pretrained",
        "--p",  # released as an abbreviation, which --package would make ambiguous
        action="store_true",
        help="use the model's safetensors, not random weights",
    )
    add(
        "--engine",
        type=str.lower,
        choices=("traced", "dtensor"),
        default="traced",
        help="traced (the default) runs the plan step by step; dtensor runs it by apply_plan, with "
        "FSDP2 and DTensor, whose collectives are listed beside the plan's and may differ",
    )
    add(
        "--recompute",
        type=str.lower,
        choices=("none", "full"),
        default="none",
        help="full runs each layer again in the backward phase",
    )
    add(
        "--timeout",
        type=_seconds,
        default=600,
        metavar="SECONDS",
        help="how long a process waits for the others (default: 600)",
    )


def run(options: argparse.Namespace) -> int:
    meshes = meshes_of(options)
    if not meshes:
        raise ShardingError("give a mesh, as in --mesh dp=2,tp=2")
    if not 1 <= options.timeout <= 1e6:
        raise ShardingError(f"--timeout is {options.timeout}; give 1 to a million seconds")
    if options.recompute != "none" and not options.train:
        raise ShardingError("only training recomputes; add --train, or leave --recompute out")
    layouts = layout_names_of(options)
    for layout in layouts:
        if layout != HF_LAYOUT:
            load_layout(layout)  # a bad file is reported before the processes start
    batch = default_batch(options.model, meshes) if options.batch is None else options.batch

    from shardwise.torch.launch import RankFailure
    from shardwise.torch.trial import run_trial
    from shardwise.torch.trial_step import Setup

    found = {"registry": registry_of(options), "modules": import_modules(options.imports)}
    named = vars(options) | found | {"batch": batch}
    setup, status = Setup._make(named[field] for field in Setup._fields), 0
    for number, (layout, mesh) in enumerate(product(layouts, meshes)):
        where = f"on {mesh}" + f" under {layout}" * (len(layouts) > 1)
        try:
            with progress(f"running {where}"):
                trial = run_trial(setup._replace(layout=layout), mesh, options.timeout)
        except RankFailure as failure:
            print(f"shardwise run: error: {printable(str(failure))}", file=sys.stderr)
            return 1
        step = "training step" if options.train else "forward pass"
        is_exact = options.engine == "traced"
        lines = [f"{trial.name}, {step} {where}", "", *_values(trial), ""]
        lines += _collectives(trial, is_exact)
        show("\n" * (number > 0) + "\n".join(map(printable, lines)))
        if not (trial.values_match and (trial.collectives_match or not is_exact)):
            status = 1
    return status


def _seconds(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        pass
    try:
        return read_time(text, "a time", "90s or 10min")
    except ShardingError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _values(trial: Trial) -> Iterator[str]:
    yield f"Values {'match' if trial.values_match else 'DIFFER from'} one process's"
    for kind, compared, name, error, tolerance in trial.differences:
        worst = f"largest error {error:.1e} (allowed: {tolerance:.0e}), in {name}"
        noun = kind.removesuffix("s") if compared == 1 else kind
        yield f"  {compared:4} {noun:10} {worst if error else 'equal'}"


def _collectives(trial: Trial, is_exact: bool) -> Iterator[str]:
    verdict = "match" if trial.collectives_match else "DIFFER from"
    yield f"Collectives {verdict if is_exact else 'of FSDP2 and DTensor, beside'} the plan's"
    sides = trial.predicted, trial.observed
    rows = [("", "", "", "predicted", "bytes", "observed", "bytes")]
    for key in dict.fromkeys(transfer[:3] for side in sides for transfer in side):
        alike = [[transfer for transfer in side if transfer[:3] == key] for side in sides]
        rows.append((*key[:2], ",".join(key[2]), *_totals(alike[0]), *_totals(alike[1])))
    rows.append(("total", "", "", *_totals(sides[0]), *_totals(sides[1])))
    yield from table(rows, "<<<>>>>")
    if trial.imbalance is not None:
        yield "  The experts' bytes are means over the ranks."
        yield f"  Routing had an imbalance of up to {trial.imbalance:.2f}."
    for number, (predicted, observed) in enumerate(zip_longest(*sides)):
        if is_exact and predicted != observed:
            yield f"  Collective {number} should be {_text(predicted)}, but is {_text(observed)}."
            break


def _totals(transfers: list[Transfer]) -> tuple[str, str]:
    return f"{len(transfers):,}", f"{sum(transfer.bytes for transfer in transfers):,}"


def _text(transfer: Transfer | None) -> str:
    if transfer is None:
        return "absent"
    phase, kind, mesh_axes, size = transfer
    return f"a {phase} {kind} of {size:,} bytes over {','.join(mesh_axes)}"
