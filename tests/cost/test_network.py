"""Collectives and pipeline schedules, against what is known of them."""

from itertools import product

import pytest

from shardwise import Mesh
from shardwise.cost import Cluster, Device
from shardwise.cost.division import _balanced
from shardwise.cost.network import Network
from shardwise.cost.pipeline import ends_of, schedule_of
from tests.cost.models import H100

GIB = 2**30


@pytest.mark.parametrize(
    ("mesh", "axes", "size", "nodes"),
    [
        ("dp=4,tp=8", "tp", 8, 1),
        ("dp=4,tp=8", "dp", 4, 4),
        ("dp=2,tp=16", "tp", 16, 2),
        ("dp=8,tp=3", "tp", 3, 2),  # the third group has the devices 6, 7 and 8
        ("pp=2,dp=8,cp=2,tp=2", "dp cp", 16, 4),
    ],
)
def test_a_group_spans_the_nodes_of_its_devices(mesh, axes, size, nodes):
    assert Network(H100, Mesh.from_string(mesh)).group(tuple(axes.split()))[1:] == (size, nodes)


# The bus bandwidths in GB/s that stas00/ml-engineering measured for all-reduces.
@pytest.mark.parametrize(
    ("device", "devices", "size", "measured"),
    [
        ("a100-80gb", 8, GIB // 16, 172),
        ("a100-80gb", 8, 4 * GIB, 234),
        ("h200", 8, GIB // 64, 220),
        ("h200", 8, 4 * GIB, 473),
        ("h200", 4, 4 * GIB, 363),
        ("b200", 8, GIB, 723),
        ("b200", 32, 4 * GIB, 377),
        ("mi300x", 8, 4 * GIB, 313),
        ("mi300x", 2, 4 * GIB, 48),
    ],
)
def test_all_reduces_are_near_measured_ones(device, devices, size, measured):
    network = Network(Cluster(Device.load(device)), Mesh(dp=devices))
    seconds = network.seconds("all_reduce", network.group(("dp",)), size)
    assert 2 * size * (devices - 1) / devices / seconds / 1e9 == pytest.approx(measured, rel=0.2)


def test_given_figures_replace_the_links():
    cluster = Cluster(H100.device, latencies={"tp": 1e-3}, bandwidths={"tp": 1e9})
    network = Network(cluster, Mesh(tp=16))
    assert network.seconds("all_gather", network.group(("tp",)), 16e9) == pytest.approx(15.001)


def test_every_schedule_runs_each_phase_once_and_has_the_known_bubble():
    for stages, chunks, count in product((2, 3, 4), (1, 2, 3), range(1, 14)):
        schedule = schedule_of(stages, chunks, count, True)
        assert len(set(schedule.slots)) == len(schedule.slots) == 2 * stages * chunks * count
        if count % stages == 0:
            ends = ends_of(schedule, [(1.0, 2.0)] * (stages * chunks), 0.0, stages)[1]
            assert max(ends) == 3 * (count * chunks + stages - 1)


def test_stages_are_as_even_as_can_be():
    assert _balanced([1, 10, 10, 10, 10, 10, 20], 4) == [0, 2, 4, 6, 7]
    assert _balanced([1, 1, 1, 50], 3) == [0, 1, 3, 4]
