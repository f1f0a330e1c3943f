"""An incident's evidence as Wireshark reads it."""

import asyncio
import re
import shutil
import struct
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from ids_daemon.decode.records import SECOND
from ids_daemon.errors import UserError
from ids_daemon.text import moment, printable

_COLOUR = re.compile(r"\x1b\[[;?0-9]*[a-zA-Z]")  # pyshark colours a layer's text on a terminal.


def dissect(pcap: Path, display_filter: str | None, every_field: bool) -> Iterator[str]:
    """Lines that are safe to print."""
    try:
        import pyshark
    except ModuleNotFoundError as error:
        raise UserError("inspecting needs pyshark; `pip install pyshark` beside ids-daemon") from error
    if not shutil.which("tshark"):
        raise UserError("inspecting needs tshark; install it (Debian: tshark)")
    # pyshark hides tshark's complaints, and cannot clean up after one.
    trial = subprocess.run(["tshark", "-nq", "-r", pcap.absolute(), "-Y", display_filter or ""], capture_output=True)
    if trial.returncode:
        complaint = trial.stderr.decode(errors="replace").partition("tshark: ")[2].partition("\n")[0]
        raise UserError(f"tshark stopped: {complaint}; `man wireshark-filter` has the syntax of --filter")
    # How tshark writes an absolute time depends on its version, so times are counted from the first packet's.
    seconds, microseconds = struct.unpack_from("<II", pcap.read_bytes().ljust(32), 24)
    start = seconds * SECOND + microseconds

    class Capture(pyshark.FileCapture):
        async def _cleanup_subprocess(self, process: asyncio.subprocess.Process) -> None:
            """Killing a tshark that has just ended loses its status, which pyshark then takes for a crash."""
            if self._eof_reached:
                await process.wait()
            await super()._cleanup_subprocess(process)

    with closing(asyncio.new_event_loop()) as loop:
        asyncio.set_event_loop(loop)
        capture = Capture(
            pcap.absolute(),
            display_filter=display_filter,
            keep_packets=False,
            custom_parameters=["-n"],  # A lookup would tell an attacker's name server that someone is looking.
            eventloop=loop,
        )
        with closing(capture):
            for packet in capture:
                yield from map(printable, [_summary(packet, start), *(_fields(packet) if every_field else [])])


def _summary(packet: Any, start: int) -> str:
    network = next((packet[name] for name in ("ip", "ipv6") if name in packet), None)
    ends = [network.src, network.dst] if network else ["?", "?"]
    details = [layer.layer_name for layer in packet.layers[-1:]]
    if transport := next((packet[name] for name in ("tcp", "udp") if name in packet), None):
        ports = (transport.get("srcport"), transport.get("dstport"))
        ends = [f"{end} port {port}" for end, port in zip(ends, ports, strict=True)]
    if "tcp" in packet and (flags := packet.tcp.get("flags")):
        details.append(flags.showname_value.partition(" ")[2])
    time = moment(start + round(float(packet.frame_info.time_relative) * SECOND))
    return f"{packet.number:>4}  {time:%F %T.%f} UTC  {' > '.join(ends)}  {' '.join(details)}, {packet.length} bytes"


def _fields(packet: Any) -> Iterator[str]:
    for layer in packet.layers:
        yield from _COLOUR.sub("", str(layer)).replace("\n:", "\n").expandtabs(4).splitlines()
    yield ""
