"""Building an engine that is ready for the packet path: validated, and with nothing left to compile."""

import struct
from functools import partial

import numpy as np
from msgspec.structs import replace

from ids_daemon.app.promotion import model_in_use
from ids_daemon.config import Config, FlowSettings
from ids_daemon.daemon.link_quality import LinkQuality
from ids_daemon.decode.links import LINKTYPE_RAW
from ids_daemon.decode.records import FRAME, SECOND, UDP
from ids_daemon.detectors.base import FINDING, Observations
from ids_daemon.engine import Engine
from ids_daemon.incidents.evidence import rehearse_evidence
from ids_daemon.sources.interfaces import own_addresses
from ids_daemon.sources.ring import find_frames
from ids_daemon.store.state import StateDirectory
from ids_daemon.store.traffic_sample import TrafficSampler

_EMPTY_DATAGRAM = struct.pack(">BxH5xB2x8xHHH2x", 0x45, 28, UDP, 1, 2, 8)


def prepare_engine(config: Config) -> Engine:
    model = model_in_use(StateDirectory.of(config), config)
    engine = Engine(model, config, own_addresses(), keep_evidence=True)
    _rehearse(Engine(model, replace(config, flows=FlowSettings(capacity=64, window_capacity=64)), keep_evidence=True))
    return engine


def _rehearse(engine: Engine) -> None:
    """Send one packet through every kernel."""
    frames = np.zeros(1, FRAME)
    find_frames(np.zeros(64, np.uint8), frames, True, 0)
    frames["time"], frames["captured"], frames["link"] = SECOND, len(_EMPTY_DATAGRAM), LINKTYPE_RAW
    decoder, quality = engine.new_decoder(), LinkQuality()
    decoder.add(np.frombuffer(_EMPTY_DATAGRAM, np.uint8).copy(), frames)
    batch = decoder.take()
    rehearse_evidence()
    quality.count_packets(batch)
    sampler = TrafficSampler(lambda period: None)
    engine.observers += [quality.count_flows, partial(sampler.add_rows, engine)]
    engine.observers.append(partial(_rehearse_findings, engine))
    list(engine.run([batch]))
    engine.observers.clear()  # They refer back to the engine, and such a cycle would keep its tables after each reload.


def _rehearse_findings(engine: Engine, observed: Observations) -> None:
    """These kernels would otherwise wait for the first attack."""
    engine.suppressor.filter(observed, np.zeros(min(len(observed.endpoints), 1), FINDING))
