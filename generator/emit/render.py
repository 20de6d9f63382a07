"""Renders a package's files. A template named `ops.py.jinja` makes `ops.py`."""

import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2

from ..diagnostics import GenerationError
from ..model import BoundOp
from ..output import HEADER
from .cpp import cpp_comment, cpp_string
from .formatting import Formatter
from .python import Package, docstring, tuple_of, words
from .targets import Selections, target_templates

# The repository in a checkout, and the shardwise package once installed.
HOME = Path(__file__).resolve().parents[2]

_SUFFIX = ".jinja"


def render(
    ops: Sequence[BoundOp],
    sources: Sequence[Path],
    overrides: Path | None,
    formatter: Formatter,
    targets: Sequence[str] = (),
    warn: Callable[[str], None] | None = None,
) -> dict[str, str]:
    """Each file's text, by name. `warn` is told of the ops that a target leaves out."""
    patterns = (f"*{_SUFFIX}", f"targets/*{_SUFFIX}")
    if overrides is not None and not any(any(overrides.glob(pattern)) for pattern in patterns):
        raise GenerationError(
            f"{overrides} holds no template. Name one after its file, like ops.py{_SUFFIX}; "
            f"ours are in {HOME / 'templates'}"
        )
    directories = [*([overrides] if overrides else []), HOME / "templates"]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(directories, encoding="utf-8-sig"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    package = Package(ops)
    environment.filters |= {"literal": package.literal, "docstring": docstring, "tuple": tuple_of}
    environment.filters |= {"words": words, "imported": package.scope.imported}
    environment.filters |= {"cpp_string": cpp_string, "cpp_comment": cpp_comment}
    environment.tests["mentioned"] = lambda name, found: package.scope(name) in found
    selections = Selections(package)
    environment.globals |= _variables(package, sources) | {"targets": selections}
    templates = {path.name for folder in directories for path in folder.glob(f"[!.]*.*{_SUFFIX}")}
    # Of two templates for one file, the user's at the top of their directory comes last, and wins.
    ordered = [*sorted(target_templates(targets, directories)), *sorted(templates)]
    if warn:
        for warning in selections.warnings(targets):
            warn(warning)
    return {
        Path(template).stem: _rendered(environment, template, formatter) for template in ordered
    }


def _variables(package: Package, sources: Sequence[Path]) -> dict[str, Any]:
    ops = [function.op for function in package.functions]
    kernels = {op.kernel for op in ops if op.kernel and not op.is_notation}
    # Python reads an encoding from the first two lines, so the user's text goes on the third.
    names = ", ".join(ascii(path.name)[1:-1] for path in sources)
    return {
        "header": f"{HEADER}\n#\n# Sources: {names}",
        "functions": package.functions,
        "views": package.views,
        "kernels": sorted({(kernel.module, kernel.attribute) for kernel in kernels}),
        "scope": package.scope,
    }


def _rendered(environment: jinja2.Environment, template: str, formatter: Formatter) -> str:
    try:
        text = environment.get_template(template).render()
    except Exception as error:  # a user's template can raise anything
        frames = traceback.extract_tb(error.__traceback__)
        places = [f"{at.filename}:{at.lineno}" for at in frames if at.filename.endswith(_SUFFIX)]
        raise GenerationError(f"{[template, *places][-1]}: error: {error}") from error
    if not template.endswith(f".py{_SUFFIX}"):
        return text
    try:
        return formatter.format(text)
    except ValueError as error:
        raise GenerationError(f"{template}: error: it does not render Python. {error}") from None
