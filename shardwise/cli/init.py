"""`shardwise init`"""

import argparse
import shlex
from pathlib import Path

from shardwise.cli.importing import module_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="where to put the project")


def run(options: argparse.Namespace) -> int:
    from shardwise.generator import generate, start_project  # --help needs no extra

    directory = options.directory
    written = start_project(directory)
    generate(
        [directory / "ops.yaml"],
        [directory / "backward.yaml"],
        out=directory / "custom_ops",
        rules=[module_name(str(directory.absolute() / "custom_rules.py"))],
    )
    print(f"wrote {', '.join(path.name for path in written)} and custom_ops/")
    print(f"next, verify the rule and run its test: cd {shlex.quote(str(directory))} && make")
    return 0
