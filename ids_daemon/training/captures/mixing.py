"""Mixing an attack capture into background traffic."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ids_daemon.decode.decoder import BATCH_PACKETS
from ids_daemon.decode.records import PACKET, SECOND, Batch, FrameCount
from ids_daemon.training.captures.labelled import LabelledTraffic


def packets_of(traffic: LabelledTraffic) -> np.ndarray:
    return np.concatenate([np.empty(0, PACKET), *(batch.packets for batch in traffic.read())], dtype=PACKET)


def batches_of(packets: np.ndarray) -> Iterable[Batch]:
    for start in range(0, len(packets), BATCH_PACKETS):
        yield Batch(packets[start : start + BATCH_PACKETS].copy(), np.zeros(len(FrameCount), np.int64))


def busiest(addresses: np.ndarray, rank: int = 0) -> np.ndarray:
    """The most frequent address or, with `rank`, a runner-up."""
    hosts, counts = np.unique(addresses[:: 1 + len(addresses) // 50_000], axis=0, return_counts=True)
    return hosts[np.argsort(-counts, kind="stable")[min(rank, len(hosts) - 1)]]


def renamed(packets: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    packets = packets.copy()
    packets["address"][(packets["address"] == old).all(axis=2)] = new
    return packets


def mixed(attack: LabelledTraffic, background: np.ndarray, after_seconds: float) -> LabelledTraffic:
    """The attack keeps its times, and the background is shifted to begin `after_seconds` before it."""
    hostile, background = packets_of(attack), background.copy()
    background["time"] += hostile["time"][0] - int(after_seconds * SECOND) - background["time"][0]
    packets = np.concatenate([hostile, background], dtype=PACKET)
    packets = packets[np.argsort(packets["time"], kind="stable")]
    return replace(attack, read=lambda: batches_of(packets), path=None)
