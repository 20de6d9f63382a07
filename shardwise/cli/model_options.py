"""The options that say which model is laid out how, for `plan` and `run`."""

import argparse

from shardwise.plan import Layout


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a Hugging Face folder, config.json or hub name, a .pt2 file, or a saved graph",
    )
    add("--mesh", action="append", default=[], help="the axes and their sizes, as in dp=2,tp=4")
    add(
        "--layout",
        metavar="FILE",
        help=f"a layout file; or one of {', '.join(Layout.shipped())}; or hf, for the config's own",
    )
    add("--train", action="store_true", help="a training step, not just the forward pass")
    add("--batch", type=int, metavar="N", help="examples in a step, over all devices")
    add("--seq", type=int, metavar="N", help="tokens in an example")
    add("--dtype", help="of the weights, such as bfloat16 (default: the config's)")
