"""The files of devices and trainers."""

import re
from pathlib import Path

import pytest
import yaml

from shardwise import ShardingError
from shardwise.cost import Device, Trainer
from shardwise.cost.report.facts import error_text
from shardwise.cost.settings_file import _SHIPPED

MINE = "version: 1\nbf16: 362 TFLOP/s\nmemory: 44GiB\nmemory_bandwidth: 860 GB/s\n"


@pytest.mark.parametrize("kind", [Device, Trainer])
def test_every_shipped_figure_has_a_source(kind):
    for name in kind.shipped():
        text = (_SHIPPED / f"{kind.__name__.lower()}s" / f"{name}.yaml").read_text()
        figures = yaml.safe_load(text).keys() - {"version", "extends", "sources"}
        assert figures and figures <= kind.load(name).sources.keys(), name


@pytest.mark.parametrize(
    "saved",
    [
        MINE.encode(),
        MINE.replace("\n", "\r\n").encode("utf-8-sig"),
        MINE.encode("utf-16"),
        MINE.replace("362 TFLOP/s", "0.362\N{NO-BREAK SPACE}PFLOPS  # dense").encode(),
        b'{"version": 1, "bf16": "362 tflops", "memory": "44 GiB", "memory_bandwidth": "0.86TB/s"}',
    ],
)
def test_a_users_device(tmp_path, saved):
    (tmp_path / "mine.yaml").write_bytes(saved)
    assert Device.load(tmp_path / "mine.yaml") == Device("mine", 362e12, 44 * 2**30, 860e9)


def test_a_file_extends_a_shipped_one_but_not_the_source_of_what_it_changes(tmp_path):
    (tmp_path / "slow.yaml").write_text("version: 1\nextends: H100_SXM\nmatmul_efficiency: 50%\n")
    slow = Device.load(tmp_path / "slow.yaml")
    assert (slow.name, slow.bf16, slow.matmul_efficiency) == ("slow", 989e12, 0.5)
    assert "bf16" in slow.sources and "matmul_efficiency" not in slow.sources


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"mine.yaml:1: a device file must start with the line `version: 1`"),
        (MINE.replace("version: 1", "version: 2"), r"mine.yaml:1: the version is 2"),
        (MINE + "memry: 1GB", r"mine.yaml:5: .*Did you mean 'memory'"),
        (MINE.replace("362 TFLOP/s", "362"), r"mine.yaml:2: bf16: .*as in 989 TFLOP/s"),
        (MINE.replace("44GiB", "0"), r"mine.yaml:3: memory must be more than 0"),
        (MINE + "matmul_efficiency: 80", r"mine.yaml:5: .*a share from 0 to 1"),
        (MINE + "fp8: [1, 2]", r"mine.yaml:5: fp8 takes one value"),
        (MINE + "extends: mine.yaml", r"extends itself"),
        (MINE + "extends: h100", r"mine.yaml:5: .*Did you mean 'h100-sxm'"),
        ("version: 1\nbf16: 1 TFLOPS", r"lacks memory, memory_bandwidth"),
    ],
)
def test_a_bad_device_file_is_blamed_by_line(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ShardingError, match=message):
        Device.load(tmp_path / "mine.yaml")


def test_the_report_gives_the_errors_that_the_docs_measured():
    page = (Path(__file__).parents[2] / "docs" / "costs.md").read_text(encoding="utf-8")
    means = re.search(r"\*\*All\*\*.*\*\*(.+)%\*\* \| \*\*(.+)%\*\*", page).groups()
    rare = re.search(r"one run in ten is off by (\d+)%", page)[1]
    said = re.findall(r"(\d+)%", error_text(train=True))
    assert said == [f"{float(each):.0f}" for each in (*means, rare)]
