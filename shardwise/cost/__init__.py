"""Estimates how long a step takes on real devices, and whether it fits."""

from shardwise.cost.devices import Cluster, Device
from shardwise.cost.estimate import Estimate, Event, LiveTensor, Stage, StageMemory
from shardwise.cost.estimator import Estimator
from shardwise.cost.job import Job
from shardwise.cost.trainers import Trainer

__all__ = [
    "Cluster",
    "Device",
    "Estimate",
    "Estimator",
    "Event",
    "Job",
    "LiveTensor",
    "Stage",
    "StageMemory",
    "Trainer",
]
