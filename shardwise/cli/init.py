"""`shardwise init`"""

import argparse
import shlex
from pathlib import Path

from shardwise.cli.arguments import path
from shardwise.cli.importing import module_name
from shardwise.files import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=path, metavar="DIR", help="where to put the project")


def run(options: argparse.Namespace) -> int:
    from shardwise.generator import generate, start_project  # --help needs no extra

    directory = Path(options.directory)
    written = start_project(directory)
    generate(
        [directory / "ops.yaml"],
        [directory / "backward.yaml"],
        out=directory / "custom_ops",
        rules=[module_name(str(directory.absolute() / "custom_rules.py"))],
        targets=["dtensor", "jax", "paddle"],
    )
    show(f"wrote {', '.join(each.name for each in written)} and custom_ops/")
    show(f"next, verify the rules and run their tests: cd {shlex.quote(str(directory))} && make")
    return 0
