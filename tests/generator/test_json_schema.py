"""The JSON Schema for editors accepts what the generator does."""

import json

import jsonschema
import pytest
import yaml

from generator.parse.entries import ENTRY_KEYS, SECTION_KEYS
from tests.generator.project import REPOSITORY, entry
from tests.generator.test_files import ANCHORED

SCHEMA = json.loads((REPOSITORY / "generator" / "ops.schema.json").read_text(encoding="utf-8"))
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)


def test_it_has_the_generators_keys():
    VALIDATOR.check_schema(SCHEMA)
    keys = SCHEMA["definitions"]["entry"]["properties"]
    assert set(keys) == {"version", *ENTRY_KEYS["op"], *ENTRY_KEYS["backward_op"]}
    assert {name: tuple(keys[name]["properties"]) for name in SECTION_KEYS} == SECTION_KEYS


def test_valid_files_pass():
    VALIDATOR.validate(yaml.safe_load(ANCHORED))
    for name in ("ops.yaml", "backward.yaml"):
        VALIDATOR.validate(yaml.safe_load((REPOSITORY / name).read_text(encoding="utf-8")))


@pytest.mark.parametrize(
    "text",
    [
        entry(more="optinal : x"),
        entry(more="kernel : {params : [x]}"),
        entry(more="forward : f () -> Tensor"),
        entry(more="version : 1"),
        entry("my-op"),
        entry(more="torch_op : scores"),
        entry(more="torch_op : mine::a b"),
        "- op : f",
        "- {args : (), output : Tensor}",
        "- version : 2",
    ],
)
def test_both_refuse(project, text):
    assert not VALIDATOR.is_valid(yaml.safe_load(text))
    assert "error" in project.errors(text)
