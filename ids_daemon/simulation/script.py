"""What the two ends of a TCP connection say to each other, as turns with sizes and delays."""

from typing import NamedTuple, TypeAlias

import numpy as np

from ids_daemon.simulation.dice import Amount, Dice, Spread
from ids_daemon.simulation.network import CLIENT, SERVER
from ids_daemon.simulation.packets import runs

TURN = np.dtype([("owner", "i8"), ("sender", "i8"), ("size", "i8"), ("delay", "f8")])
STALL = -1
PROMPTLY = Spread(5e-5, 2e-3)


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


def turns_of(script: Script, dice: Dice, connections: np.ndarray) -> np.ndarray:
    """Every turn of the script in each connection, in order. `owner` is an index into `connections`."""
    parts = [np.empty(0, TURN)]
    for step in script:
        if isinstance(step, Repeat):
            owners, _ = runs(dice.values(step.times, connections).astype(np.int64))
            turns = turns_of(step.steps, dice, connections[owners])
            turns["owner"] = owners[turns["owner"]]
        else:
            turns = np.empty(connections.size, TURN)
            turns["owner"], turns["sender"] = np.arange(connections.size), step.sender
            turns["size"], turns["delay"] = dice.values(step.size, connections), dice.values(step.delay, connections)
        parts.append(turns)
    turns = np.concatenate(parts)
    return turns.take(np.argsort(turns["owner"], kind="stable"))
