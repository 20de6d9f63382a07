"""`python -m generator`: `shardwise generate`, on the repository's own files unless told others."""

import sys
from os.path import relpath
from pathlib import Path

from shardwise.cli import main

_HOME = Path(__file__).resolve().parent.parent


def _defaults(given: list[str]) -> list[str]:
    flags = {argument.partition("=")[0] for argument in given}
    if "--ops" in flags:
        return []
    files = ["--ops", relpath(_HOME / "ops.yaml"), "--backward", relpath(_HOME / "backward.yaml")]
    is_checkout = __package__ == "generator"
    return [*files, "--out", relpath(_HOME / "generated")] if is_checkout else files


if __name__ == "__main__":
    sys.exit(main(["generate", *_defaults(sys.argv[1:]), *sys.argv[1:]]))
