"""Building an engine that is ready for the packet path: validated, and with nothing left to compile."""

import struct

import numpy as np

from ids_daemon.app.promotion import model_in_use
from ids_daemon.config import Config, FlowSettings
from ids_daemon.daemon.link_quality import LinkQuality
from ids_daemon.decode.decoder import Decoder
from ids_daemon.decode.links import LINKTYPE_RAW
from ids_daemon.decode.records import FRAME, SECOND, UDP
from ids_daemon.engine import Engine
from ids_daemon.incidents.evidence import EvidenceRecorder
from ids_daemon.sources.interfaces import own_addresses
from ids_daemon.sources.ring import find_frames
from ids_daemon.store.state import StateDirectory
from ids_daemon.store.traffic_sample import TrafficSampler

_EMPTY_DATAGRAM = struct.pack(">BxH5xB2x8xHHH2x", 0x45, 28, UDP, 1, 2, 8)


def prepare_engine(config: Config) -> Engine:
    model = model_in_use(StateDirectory.of(config), config)
    engine = Engine(model, config.flows, config.detection, own_addresses())
    _rehearse(Engine(model, FlowSettings(capacity=64, window_capacity=64), config.detection), config)
    return engine


def _rehearse(engine: Engine, config: Config) -> None:
    """Send one packet through every kernel."""
    frames = np.zeros(1, FRAME)
    find_frames(np.zeros(64, np.uint8), frames, True, 0)
    frames["time"], frames["captured"], frames["link"] = SECOND, len(_EMPTY_DATAGRAM), LINKTYPE_RAW
    decoder, quality = Decoder(kept_payload=config.evidence.kept_payload), LinkQuality()
    decoder.add(np.frombuffer(_EMPTY_DATAGRAM, np.uint8).copy(), frames)
    batch = decoder.take()
    EvidenceRecorder(config.evidence).rehearse(batch)
    quality.count_packets(batch)
    sampler = TrafficSampler(lambda period: None)
    engine.observers += [quality.count_flows, lambda rows: sampler.add_rows(rows, engine.detector)]
    list(engine.run([batch]))
    engine.observers.clear()  # They refer back to the engine, and such a cycle would keep its tables after each reload.
