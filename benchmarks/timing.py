"""Timing whole processes."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

IDS = str(Path(sys.executable).with_name("ids-daemon"))


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float


def cost(*command: Any, **options: Any) -> Cost:
    """User and system time, with that of the children."""
    began, quiet = time.perf_counter(), subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet, **options) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{' '.join(map(str, command[:6]))} exited {process.returncode}")
    return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - began, usage.ru_maxrss / 1024)


def in_turns(runs: int, *commands: Sequence[Any]) -> list[list[Cost]]:
    """The costs of each command. They take turns, so that a slow minute is shared."""
    rounds = [[cost(*command) for command in commands] for _ in range(runs)]
    return [list(costs) for costs in zip(*rounds, strict=True)]


def figure(values: Sequence[float], unit: str, digits: int = 1) -> str:
    """The median and the range."""
    return f"{statistics.median(values):,.{digits}f}{unit} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"
