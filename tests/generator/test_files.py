"""Files as people save them, and files that are refused."""

import pytest
import yaml

from generator.parse import loader
from tests.generator.project import SCALED, entry

FORWARD, BACKWARD = SCALED.split("\n\n")
ANCHORED = "- version : 1\n- x-shared : &shared {optional : bias}\n" + SCALED.replace(
    "  optional : bias\n", "  <<: *shared\n"
)
SAVED = {
    "byte-order mark": SCALED.encode("utf-8-sig"),
    "CRLF": SCALED.replace("\n", "\r\n").encode(),
    "CR": SCALED.replace("\n", "\r").encode(),
    "UTF-16": SCALED.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + SCALED).encode("utf-16-be"),
    "UTF-16 without a mark": SCALED.encode("utf-16-le"),
    "UTF-32": SCALED.encode("utf-32"),
    "trailing spaces": SCALED.replace("\n", " \t \n").encode(),
    "no-break spaces": SCALED.replace(" ", "\xa0").encode(),
    "no last newline": SCALED.rstrip().encode(),
    "comments": SCALED.replace("\n", " # 算子 шард \U0001f600 \u2028 x: [\n").encode(),
    "comments in GBK": ("# 算子的定义\n" + SCALED).encode("gbk"),
    "comments in Windows-1252": ("# café… “op”\n" + SCALED).encode("cp1252"),
    "document marks": f"%YAML 1.1\n---\n{SCALED}...\n".encode(),
    "two documents": f"---\n{FORWARD}\n---\n{BACKWARD}---\n".encode(),
    "two files joined": f"\ufeff{FORWARD}\n\ufeff{BACKWARD}\x1a".encode(),
    "anchors": ANCHORED.encode(),
    "folded": SCALED.replace("args : (Tensor x, ", "args : >\n    (Tensor x,\n    ").encode(),
    "lists": SCALED.replace("optional : bias", "optional : [bias]").encode(),
    "rewritten by a tool": yaml.safe_dump(yaml.safe_load(SCALED), width=30).encode(),
    "flow style": yaml.safe_dump(yaml.safe_load(SCALED), default_flow_style=True).encode(),
    "tags": yaml.safe_dump(yaml.safe_load(SCALED), canonical=True).encode(),
}


@pytest.fixture(params=["default", "pure Python"])
def parser(request, monkeypatch):
    if request.param != "default":
        monkeypatch.setattr(loader, "_Parser", yaml.BaseLoader)


@pytest.mark.parametrize("way", SAVED)
def test_way_of_saving_makes_no_difference(project, parser, way):
    clean = project.generate(SCALED)
    outcome = project.generate(SAVED[way], check=True)
    assert (outcome.diff, len(outcome.warnings)) == ("", len(clean.warnings))


def test_words_that_yaml_would_retype_stay_text(project):
    more = "optional : null\ndescription : 1e-5\nkernel : {param : [on, null, no]}"
    project.generate(entry("off", "(Tensor on, Tensor null, bool no)", more=more))
    schema = project.load("registry").get("off").schema
    assert schema.rule_params == ("on", "null", "no")
    assert schema.description == "1e-5"
    assert [argument.optional for argument in schema.args] == [False, True, False]


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n", "[]", "\ufeff"])
def test_empty_file_gives_an_empty_package_and_says_so(project, text):
    (warning,) = project.generate(text).warnings
    assert "defines no op" in warning
    assert project.load("registry").names() == ()
    assert project.load("ops").__all__ == project.load("reverse").__all__ == []


def laughs():
    lines = ["- x-0 : &a0 [ha, ha]"]
    return "\n".join(lines + [f"- x-{n} : &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 60)])


REFUSED = {
    "tab": (entry().replace("  output", "\toutput"), "ops.yaml:3:", "no tab"),
    "conflict": (entry() + "<<<<<<< HEAD\n" + entry(), "ops.yaml:4:", "merge conflict"),
    "fence": (f"```yaml\n{entry()}```\n", "ops.yaml:1:1", "Markdown fence"),
    "colon": (entry(args='(str s = "a: b")'), "ops.yaml:2:", "single quotes"),
    "hash": (entry(args='(str s = "a #b")'), "ops.yaml:2:19", "single quotes"),
    "encoding": (entry(more="description : café").encode("cp1252"), "ops.yaml:4:20", "UTF-8"),
    "binary": (b"\x89PNG\r\n\x1a\n\x00\x00", "ops.yaml:1:1", "UTF-8"),
    "mapping": ("op : f\n", "ops.yaml:1:1", "list of ops"),
    "code": ("- !!python/object/apply:os.mkdir [made]", "ops.yaml:1:3", "is not allowed"),
    "newer": ("- version : 2\n- future : 1\n", "ops.yaml:1:13", "format version 2"),
    "cycle": ("- &a [*a]", "ops.yaml:1:7", "alias"),
    "nesting": ("[" * 100_000, "ops.yaml:1:", "limit of 32 levels"),
    "aliases": (laughs(), "ops.yaml:", "aliases expanded"),
    "long aliases": (f"- x-a : &a {'a' * 2**16}\n" + "- x-b : *a\n" * 300, "ops.yaml:", "16 MiB"),
    "long value": (entry(args="(" * 70_000), "ops.yaml:2:10", "limit of 65,536"),
    "size": (b"#" * (loader.MAX_BYTES + 1), "ops.yaml:1:1", "limit of 16 MiB"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusal_names_the_place_and_the_cause(project, parser, case):
    text, place, cause = REFUSED[case]
    message = project.errors(text)
    assert message.startswith(place)
    assert cause in message
    assert message.endswith("1 error; nothing was written.")
    assert not project.out.exists()
