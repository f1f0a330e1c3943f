"""TCP connections. A script lists what the two ends send, as turns with sizes and delays.

`converse` turns a script into packets: handshake, segments, acknowledgements, loss, keep-alives and the ending.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ids_daemon.jit import kernel, subroutine
from ids_daemon.simulation.network import CLIENT, LINK, LINK_FIELDS, PROMPTLY, SERVER, Network
from ids_daemon.simulation.packets import ACK, FIN, PACKET, PSH, RST, SYN, TCP, runs
from ids_daemon.simulation.rng import Amount, Rng

TURN = np.dtype([("owner", "i8"), ("sender", "i8"), ("size", "i8"), ("delay", "f8")])
STALL = -1  # As a turn's size: send nothing, and keep the receive window shut.


class Turn(NamedTuple):
    sender: int
    size: Amount
    delay: Amount


class Repeat(NamedTuple):
    times: Amount
    steps: "Script"


Script: TypeAlias = list[Turn | Repeat]


def ask(size: Amount, after: Amount = PROMPTLY) -> Turn:
    return Turn(CLIENT, size, after)


def reply(size: Amount, after: Amount = PROMPTLY) -> Turn:
    return Turn(SERVER, size, after)


def stall(seconds: Amount) -> Turn:
    """The client keeps its receive window shut."""
    return Turn(CLIENT, STALL, seconds)


def repeat(times: Amount, *steps: Turn | Repeat) -> Repeat:
    """With booleans for `times`, the steps happen in some connections only."""
    return Repeat(times, list(steps))


def chat(*sizes: Amount) -> Script:
    """Prompt turns that alternate, beginning with the client."""
    return [Turn(index % 2, size, PROMPTLY) for index, size in enumerate(sizes)]


def turns_of(script: Script, rng: Rng, connections: np.ndarray) -> np.ndarray:
    """Every turn of the script in each connection, in order. `owner` is an index into `connections`."""
    parts = [np.empty(0, TURN)]
    for step in script:
        if isinstance(step, Repeat):
            owners, _ = runs(rng.values(step.times, connections).astype(np.int64))
            turns = turns_of(step.steps, rng, connections[owners])
            turns["owner"] = owners[turns["owner"]]
        else:
            turns = np.empty(connections.size, TURN)
            turns["owner"], turns["sender"] = np.arange(connections.size), step.sender
            turns["size"], turns["delay"] = rng.values(step.size, connections), rng.values(step.delay, connections)
        parts.append(turns)
    turns = np.concatenate(parts)
    return turns.take(np.argsort(turns["owner"], kind="stable"))


CLIENT_CLOSES, SERVER_CLOSES, CLIENT_RESETS, SERVER_RESETS, CLIENT_CLOSES_THEN_RESETS, STAYS_OPEN = range(6)
USUAL_ENDINGS = (*[CLIENT_CLOSES] * 7, *[SERVER_CLOSES] * 4, CLIENT_RESETS, SERVER_RESETS, CLIENT_CLOSES_THEN_RESETS)

_DELAYED_ACK, _RETRANSMISSION_TIMEOUT, _SYN_TIMEOUT = 0.04, 0.2, 1.0
_CONNECTION = np.dtype(
    [
        *LINK_FIELDS,
        *[(name, "f8") for name in ("linger", "keepalive", "loss", "bytes_per_second", "horizon", "clock")],
        *[(name, "i8") for name in ("ending", "segment", "option_bytes", "turns", "speaker", "cursor")],
        *[(name, "?") for name in ("acks_at_once", "acks_fin_apart", "owes_ack")],
        ("seq", "i8", 2),
        ("window", "i8", 2),
    ],
    align=True,
)


def converse(
    net: Network,
    links: np.ndarray,
    script: Script,
    ending: int | np.ndarray | None = None,
    linger: Amount = PROMPTLY,
    keepalive: float = np.inf,
    workers: int = 0,
    bytes_per_second: float | None = None,
) -> np.ndarray:
    """Record one connection on each link, and return the packets.

    With `workers`, at most that many connections are open at once. A link's `start` is then the pause after the same
    worker's previous connection.
    """
    size = links.size
    turns = turns_of(script, net, np.arange(size))
    connections = np.zeros(size, _CONNECTION)
    for field in LINK.names or ():
        connections[field] = links[field]
    connections["ending"] = net.pick(*USUAL_ENDINGS) if ending is None else ending
    connections["linger"], connections["keepalive"] = net.each(linger, size), keepalive
    connections["loss"], connections["horizon"] = net.loss, net.seconds
    connections["bytes_per_second"] = bytes_per_second or net.between(1e6, 2e8)
    # The largest sizes are what a capture shows when the network card does the segmenting.
    connections["segment"] = net.pick(1428, 1428, 1440, 1400, 1360, 1220, 2856, 14_280) + 20 * (not net.ipv6)
    connections["option_bytes"], connections["acks_at_once"] = net.tcp_option_bytes, net.chance(0.6)
    connections["acks_fin_apart"] = net.chances(net.pick(0, 0.5, 1), size)
    connections["turns"] = np.bincount(turns["owner"], minlength=size)
    connections["seq"] = net.rng.integers(0, 1 << 32, (size, 2))
    connections["window"] = net.counts(200, 65_534, 2)
    seed = net.count(1, 1 << 30)
    packets = np.zeros(_play(connections.copy(), turns, workers, seed, np.zeros(0, PACKET)), PACKET)
    _play(connections, turns, workers, seed, packets)
    return net.record(packets)


@kernel
def _play(connections: np.ndarray, turns: np.ndarray, workers: int, seed: int, out: np.ndarray) -> int:
    """Write as many packets as fit in `out`, and return the total. A call with an empty `out` finds the size."""
    np.random.seed(seed)
    cursor = first_turn = 0
    for index in range(connections.size):
        connection = connections[index]
        connection["cursor"], connection["clock"] = cursor, connection["start"]
        if 0 < workers <= index:
            connection["clock"] += connections[index - workers]["clock"]
        if connection["clock"] <= connection["horizon"]:
            _open(connection, out)
            for number in range(first_turn, first_turn + connection["turns"]):
                _take_turn(connection, turns[number], out)
            _end(connection, out)
        cursor, first_turn = connection["cursor"], first_turn + connection["turns"]
    return cursor


@subroutine
def _emit(connection: Any, side: int, flags: int, size: int, time: float, out: np.ndarray) -> None:
    """Write a segment without advancing the sequence number."""
    if connection["cursor"] < out.size:
        packet = out[connection["cursor"]]
        packet["time"], packet["protocol"], packet["flags"], packet["payload"] = time, TCP, flags, size
        packet["src"], packet["dst"] = connection["host"][side], connection["host"][1 - side]
        packet["src_port"], packet["dst_port"] = connection["port"][side], connection["port"][1 - side]
        packet["seq"] = connection["seq"][side] & 0xFFFFFFFF
        packet["ack"] = connection["seq"][1 - side] & 0xFFFFFFFF if flags & ACK else 0
        packet["window"] = 0 if flags & RST else connection["window"][side]
        packet["option_bytes"] = 0 if flags & RST else connection["option_bytes"] + (8 if flags & SYN else 0)
        packet["from_client"] = side == CLIENT
        packet["opens_flow"] = flags == SYN and time == connection["start"]
    connection["cursor"] += 1


@subroutine
def _send(connection: Any, side: int, flags: int, size: int, out: np.ndarray) -> None:
    if side != connection["speaker"]:
        connection["clock"] += connection["rtt"][side]
        connection["speaker"] = side
    _emit(connection, side, flags, size, connection["clock"], out)
    if (size or flags & SYN) and np.random.random() < connection["loss"]:
        connection["clock"] += _SYN_TIMEOUT if flags & SYN else _round_trip(connection) + 0.01
        _emit(connection, side, flags, size, connection["clock"], out)
    connection["seq"][side] += size + (1 if flags & (SYN | FIN) else 0)


@subroutine
def _round_trip(connection: Any) -> float:
    return connection["rtt"][CLIENT] + connection["rtt"][SERVER]


@subroutine
def _acknowledge(connection: Any, delay: float, out: np.ndarray) -> None:
    side = 1 - connection["speaker"]
    _emit(connection, side, ACK, 0, connection["clock"] + connection["rtt"][side] + delay, out)
    connection["owes_ack"] = False


@subroutine
def _probe(connection: Any, side: int, time: float, out: np.ndarray) -> None:
    """A keep-alive or window probe, which repeats the last sequence number, and its acknowledgement."""
    connection["seq"][side] -= 1
    _emit(connection, side, ACK, 0, time, out)
    connection["seq"][side] += 1
    _emit(connection, 1 - side, ACK, 0, time + connection["rtt"][1 - side], out)


@subroutine
def _open(connection: Any, out: np.ndarray) -> None:
    connection["start"] = connection["clock"]
    _send(connection, CLIENT, SYN, 0, out)
    _send(connection, SERVER, SYN | ACK, 0, out)
    _send(connection, CLIENT, ACK, 0, out)


@subroutine
def _wait(connection: Any, seconds: float, out: np.ndarray) -> None:
    if connection["owes_ack"]:
        if connection["acks_at_once"]:
            _acknowledge(connection, 0.0, out)
        elif seconds > _DELAYED_ACK:
            _acknowledge(connection, _DELAYED_ACK, out)
    connection["owes_ack"] = False
    time = connection["clock"] + connection["keepalive"]
    connection["clock"] += seconds
    while time < min(connection["clock"], connection["horizon"]):
        _probe(connection, CLIENT, time, out)
        time += connection["keepalive"]


@subroutine
def _take_turn(connection: Any, turn: Any, out: np.ndarray) -> None:
    if turn["size"] == STALL:
        _stall(connection, turn["delay"], out)
        return
    _wait(connection, turn["delay"], out)
    left, flight, in_flight = turn["size"], 10, 0
    while left > 0 and connection["clock"] <= connection["horizon"]:
        size = min(left, connection["segment"])
        left -= size
        _send(connection, turn["sender"], ACK if left else PSH | ACK, size, out)
        connection["clock"] += size / connection["bytes_per_second"]
        connection["owes_ack"] = True
        in_flight += 1
        if in_flight % 2 == 0:
            _acknowledge(connection, 0.0, out)
        if in_flight == flight and left:
            connection["clock"] += _round_trip(connection)
            flight, in_flight = min(2 * flight, 640), 0


@subroutine
def _stall(connection: Any, seconds: float, out: np.ndarray) -> None:
    window, connection["window"][CLIENT] = connection["window"][CLIENT], 0
    _send(connection, CLIENT, ACK, 0, out)
    gap = _RETRANSMISSION_TIMEOUT + _round_trip(connection)
    time = connection["clock"] + gap
    connection["clock"] += seconds
    while time + _round_trip(connection) < min(connection["clock"], connection["horizon"]):
        _probe(connection, SERVER, time, out)
        gap = min(2 * gap, 120.0)
        time += gap
    connection["window"][CLIENT], connection["owes_ack"] = window, False
    _send(connection, CLIENT, ACK, 0, out)


@subroutine
def _end(connection: Any, out: np.ndarray) -> None:
    ending = connection["ending"]
    side = SERVER if ending in (SERVER_CLOSES, SERVER_RESETS) else CLIENT
    _wait(connection, max(connection["linger"], 1.0 if ending == STAYS_OPEN else 0.0), out)
    if ending in (CLIENT_RESETS, SERVER_RESETS):
        _send(connection, side, RST | ACK, 0, out)
    elif ending != STAYS_OPEN:
        _send(connection, side, FIN | ACK, 0, out)
        if connection["acks_fin_apart"]:
            _send(connection, 1 - side, ACK, 0, out)
            connection["clock"] += 1e-4
        _send(connection, 1 - side, FIN | ACK, 0, out)
        _send(connection, side, RST if ending == CLIENT_CLOSES_THEN_RESETS else ACK, 0, out)
