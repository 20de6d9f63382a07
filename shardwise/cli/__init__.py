"""The `shardwise` command. Each subcommand is a module here, imported only when it is run."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from shardwise.cli.arguments import Parser
from shardwise.cli.termination import Terminated, termination_raises
from shardwise.errors import ShardingError, did_you_mean
from shardwise.files import STANDARD_OUTPUT

__all__ = ["main"]

_COMMANDS = {
    "infer": "print the shardings of one op",
    "ops": "list the ops, or show one",
    "generate": "write a typed package of rules from YAML",
    "init": "start a project with one custom op",
    "verify": "check rules by computing on shards",
    "plan": "shard a whole model",
    "search": "find the fastest way to shard a model on some devices",
    "run": "run a plan on real processes",
}
# The extra that brings each package. A command's own extra goes first.
_EXTRAS = {
    "generate": ("jinja2", "yaml", "black"),
    "verify": ("numpy",),
    "search": ("highspy", "yaml"),
    "plan": ("yaml",),
    "torch": ("torch",),
    "hf": ("transformers", "peft"),
}
_BAD_INPUT, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code: 1 if a check fails, 2 for bad input."""
    given = list(sys.argv[1:] if arguments is None else arguments)
    if not given or given[0] not in _COMMANDS:
        return _overview(given)
    command = given[0]
    if isinstance(sys.stdout, io.TextIOWrapper):  # a description may be in any script
        sys.stdout.reconfigure(errors="backslashreplace")
    if command in ("plan", "search") and arguments is None:  # the process is ours
        _collect_garbage_rarely()
    try:
        with termination_raises():
            module = import_module(f"{__name__}.{command}")
            parser = Parser(f"shardwise {command}", _COMMANDS[command])
            module.add_arguments(parser)
            status: int = module.run(parser.parse_intermixed_args(given[1:]))
            return status
    except BrokenPipeError:  # as in `shardwise ops | head`
        _discard_output()
        return _PIPE_CLOSED
    except Terminated as stop:
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return _INTERRUPTED
    except ModuleNotFoundError as error:
        message = _missing_package(command, error)
    except OSError as error:
        if error.filename == os.fspath(STANDARD_OUTPUT):
            _discard_output()
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except (ShardingError, TypeError) as error:
        message = str(error)
    print(f"shardwise {command}: error: {message}", file=sys.stderr)
    return _BAD_INPUT


def _collect_garbage_rarely() -> None:
    """Modules and graphs live until the end, and walking them takes a third of a plan's time."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _discard_output() -> None:
    """Or Python would try again at exit to write what is left, and report that it cannot."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _overview(given: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "shardwise",
        usage="shardwise [--version] COMMAND ...",
        description="Sharding rules for tensor operators.\n\ncommands:\n"
        + "\n".join(f"  {name:10}{summary}" for name, summary in _COMMANDS.items()),
        epilog="`shardwise COMMAND --help` shows a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    if given and not given[0].startswith("-"):
        hint = did_you_mean(given[0], _COMMANDS) or f" The commands are {', '.join(_COMMANDS)}."
        parser.error(f"there is no command {given[0]!r}.{hint}")
    if parser.parse_args(given).version:
        print(f"shardwise {_version() or '(not installed)'}")
    else:
        parser.print_help()
    return 0


def _version() -> str | None:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version("shardwise")
    except PackageNotFoundError:
        return None


def _missing_package(command: str, error: ModuleNotFoundError) -> str:
    package = (error.name or "").partition(".")[0]
    if package == "generated":
        return "generated/ is missing or incomplete: run `make generate`"
    extras = [extra for extra, packages in _EXTRAS.items() if package in packages]
    if not extras:
        return str(error)
    own = "generate" if command == "init" else command
    extra = own if own in extras else extras[-1]
    return (
        f'this needs {package}. In a clone, run pip install ".[{extra}]"; '
        f'or, where shardwise is already installed, pip install "shardwise[{extra}]"'
    )
