"""The options that say which model is laid out how, for `plan` and `run`."""

import argparse

from shardwise.cli.arguments import count, path
from shardwise.cli.importing import add_import_option, import_modules, load_registry
from shardwise.engine import Registry
from shardwise.mesh import Mesh
from shardwise.plan import Layout


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        type=path,
        metavar="MODEL",
        help="a Hugging Face folder, config.json or hub name, a .pt2 file, a saved graph or plan",
    )
    add("--mesh", action="append", default=[], help="the axes and their sizes, as in dp=2,tp=4")
    # Released as abbreviations, which later flags would make ambiguous.
    add("--m", action="append", dest="mesh", default=[], help=argparse.SUPPRESS)
    add(
        "--layout",
        action="append",
        type=path,
        default=[],
        metavar="FILE",
        help=f"a layout file; or one of {', '.join(Layout.shipped())}; or hf, for the config's own",
    )
    add("--train", action="store_true", help="a training step, not just the forward pass")
    add("--tr", "--tra", "--trai", action="store_true", dest="train", help=argparse.SUPPRESS)
    add("--batch", type=count, metavar="N", help="examples in a step, over all devices")
    add("--seq", type=count, metavar="N", help="tokens in an example, as in 8192 or 8k")
    add("--dtype", help="of the weights, such as bf16 (default: the config's)")
    add("--package", type=path, help="a package that `shardwise generate` wrote, with more ops")
    add_import_option(parser)


def add_tuning_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--freeze",
        action="append",
        default=[],
        metavar="PATTERN",
        help="parameters or modules that are not trained, as in '*.embed_tokens'; may be repeated",
    )
    add("--lora", type=count, metavar="RANK", help="train adapters on the linear layers alone")
    add("--revision", help="the branch, tag or commit of a hub name")


def registry_of(options: argparse.Namespace) -> Registry | None:
    """The ops of --package, once the modules of --import have defined their operators."""
    import_modules(options.imports)
    return None if options.package is None else load_registry(options.package)


def meshes_of(options: argparse.Namespace) -> list[Mesh]:
    return list(dict.fromkeys(map(Mesh.from_string, options.mesh)))


def layout_names_of(options: argparse.Namespace) -> list[str | None]:
    """Each layout once; None stands for no annotations."""
    return list(dict.fromkeys(options.layout)) or [None]
