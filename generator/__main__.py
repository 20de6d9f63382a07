"""`python -m generator`: `shardwise generate`, on the repository's own files unless told others.

In a checkout, it also generates `shardwise.aten`, looks for unused built-in rules, and keeps the
manual's table of ops current.
"""

import argparse
import sys
from os.path import relpath
from pathlib import Path
from pkgutil import iter_modules

from shardwise.cli import main
from shardwise.files import write_atomically
from shardwise.rules import KERNELS, aten

from .check.findings import unused_rules
from .diagnostics import Report
from .emit.catalog import render_catalog
from .emit.render import HOME
from .model import BoundOp
from .output import difference
from .pipeline import analyse

_OPS, _BACKWARD, _PACKAGE, _CATALOG = (
    relpath(HOME / name) for name in ("ops.yaml", "backward.yaml", "generated", "docs/ops.md")
)
_ATEN = ["--ops", relpath(HOME / "aten.yaml"), "--out", relpath(HOME / "shardwise/aten")]
_ATEN_RULES = [f"--rules={each.name}" for each in iter_modules(aten.__path__, f"{aten.__name__}.")]
# Rules that no op of ours uses: they serve Paddle's own YAML files, and the drop-in.
_FOR_PADDLE = (
    *("replicated", "data_parallel", "embedding_with_whole_vocabulary"),
    *("adam_before_amsgrad", "plain_sum"),
)


def _run(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--ops", nargs="*")
    parser.add_argument("--out")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--strict", action="store_true")
    given, _ = parser.parse_known_args(arguments)
    files = [] if given.ops else ["--ops", _OPS, "--backward", _BACKWARD]
    if given.ops or given.out or __package__ != "generator":
        return main(["generate", *files, *arguments])
    status = main(["generate", *files, "--out", _PACKAGE, *arguments])
    status = status or main(["generate", *_ATEN, *_ATEN_RULES, *arguments])
    if status:
        return status
    bound = analyse([Path(_OPS), Path(_BACKWARD)], [], Report(lenient=True))
    return _check_use(bound, strict=given.strict) or _update_catalog(bound, check=given.check)


def _check_use(bound: list[BoundOp], *, strict: bool) -> int:
    unused = list(unused_rules([k for k in KERNELS if k.attribute not in _FOR_PADDLE], bound))
    for fault in unused:
        print(fault.show("error" if strict else "warning"), file=sys.stderr)
    return 2 if unused and strict else 0


def _update_catalog(bound: list[BoundOp], *, check: bool) -> int:
    path = Path(_CATALOG)
    text = render_catalog(bound)
    diff = difference(path, text)
    if diff and check:
        print(f"{diff}{path} does not match the YAML: generate it again")
        return 1
    if diff:
        try:
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, text)
        except OSError as error:
            print(f"{error.filename}: {error.strerror}", file=sys.stderr)
            return 2
        print(f"updated {path}")
    return 0


if __name__ == "__main__":
    sys.exit(_run(sys.argv[1:]))
