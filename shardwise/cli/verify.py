"""`shardwise verify`: checks rules by computing on shards."""

import argparse
import json
import sys
from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING

from shardwise.cli.arguments import path
from shardwise.cli.importing import add_import_option, import_modules, load_registry, module_name
from shardwise.errors import ShardingError
from shardwise.files import show

if TYPE_CHECKING:
    from shardwise.verify import OpReport

__all__ = ["add_arguments", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("ops", nargs="*", metavar="OP", help="the ops to check (default: all)")
    add("--seed", type=int, default=0, help="for the data and the sampled layouts (default: 0)")
    add(
        "--s", dest="seed", type=int, default=0, help=argparse.SUPPRESS
    )  # short for it, as released
    add("--thorough", action="store_true", help="try many more layouts and meshes")
    add("--json", action="store_true", help="print the report as JSON")
    add("--jobs", type=int, metavar="N", help="processes to use (default: one per core)")
    add(
        "--package",
        type=path,
        help="a package that `shardwise generate` wrote (default: the built-in ops)",
    )
    add(
        "--references",
        action="append",
        type=path,
        default=[],
        metavar="MODULE",
        help="a module that declares references, by name or path; may be repeated",
    )
    add_import_option(parser)
    add("--strict", action="store_true", help="fail if there was nothing to check")
    add("--case", help="check only this case of one op, as printed under a fault")


def run(options: argparse.Namespace) -> int:
    from shardwise.verify import verify_ops  # --help needs no extra
    from shardwise.verify.runner import verify_case

    registry = load_registry(options.package)
    ops = [
        (registry if options.package else load_registry(None, name)).get(name)
        for name in dict.fromkeys(options.ops)
    ] or list(registry)
    references = [*import_modules(options.imports), *map(module_name, options.references)]
    repeated = [f"--package={options.package}"] if options.package else []
    repeated += [f"--references={given}" for given in options.references]
    repeated += [f"--import={given}" for given in options.imports]
    if options.case is None:
        report = verify_ops(
            ops,
            seed=options.seed,
            thorough=options.thorough,
            jobs=options.jobs,
            references=references,
            progress=_progress(len(ops)),
            options=repeated,
        )
    elif len(options.ops) == 1:
        report = verify_case(ops[0], options.case, options.seed, references, repeated)
    else:
        raise ShardingError("--case belongs to one op; name it, as in `verify matmul --case ...`")
    has_failed = bool(report.faults) or (options.strict and report.checked_nothing)
    data = {**report.to_dict(), "ok": not has_failed}
    show(json.dumps(data, indent=2) if options.json else report)
    if report.checked_nothing and not report.faults:
        print(
            f"{'error' if options.strict else 'warning'}: nothing was checked. Give an op an "
            "spmd_rule, and a reference that returns its values.",
            file=sys.stderr,
        )
    return 1 if has_failed else 0


def _progress(total: int) -> Callable[["OpReport"], None]:
    """One line that rewrites itself on a terminal; in a log, a line for every 25 ops."""
    counter = count(1)

    def advance(report: "OpReport") -> None:
        done = next(counter)
        if sys.stderr.isatty():
            line = f"{done}/{total} {report.op}" if done < total else ""
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
        elif done % 25 == 0:
            print(f"{done}/{total} ops", file=sys.stderr, flush=True)

    return advance
