"""`shardwise generate`"""

import argparse
import sys

from shardwise.cli.arguments import path
from shardwise.cli.importing import module_name
from shardwise.files import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add_list(flag: str, metavar: str, text: str, *, required: bool = False) -> None:
        parser.add_argument(
            flag,
            nargs="+",
            action="extend",
            type=path,
            default=[],
            metavar=metavar,
            help=text,
            required=required,
        )

    add_list("--ops", "FILE", "YAML files of forward ops", required=True)
    add_list("--backward", "FILE", "YAML files of backward ops")
    parser.add_argument(
        "--out", type=path, required=True, metavar="DIR", help="the package's directory"
    )
    add_list("--rules", "MODULE", "modules with kernels of your own, by name or path")
    parser.add_argument(
        "--target",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="also write the rules for these: dtensor, jax, paddle, or a target of --templates",
    )
    parser.add_argument(
        "--templates",
        "--t",  # released as an abbreviation, which --target would make ambiguous
        type=path,
        metavar="DIR",
        help="templates that override ours by name",
    )
    parser.add_argument(
        "--check", action="store_true", help="write nothing; fail with a diff if DIR is stale"
    )
    parser.add_argument(
        "--lenient",
        action="store_true",
        help="only warn of a missing rule, a repeated key, a stale name or a broken link",
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="fail on an unused rule, an op without a rule, or signatures that disagree",
    )


def run(options: argparse.Namespace) -> int:
    from shardwise.generator import GenerationError, generate  # --help needs no extra

    sys.dont_write_bytecode |= options.check  # not even for the user's rules
    try:
        outcome = generate(
            options.ops,
            options.backward,
            out=options.out,
            rules=[module_name(module) for module in options.rules],
            templates=options.templates,
            lenient=options.lenient,
            check=options.check,
            targets=options.target,
            strict=options.strict,
        )
    except GenerationError as error:
        print(error, file=sys.stderr)  # each line starts with its file, for editors to follow
        return 2
    for warning in outcome.warnings:
        print(warning, file=sys.stderr)
    if outcome.diff:
        show(outcome.diff.removesuffix("\n"))
        print(f"{options.out} does not match the YAML: generate it again", file=sys.stderr)
        return 1
    changed = ", ".join(outcome.changed)
    show(f"{options.out}: updated {changed}" if changed else f"{options.out} is up to date")
    show(outcome.summary)
    return 0
