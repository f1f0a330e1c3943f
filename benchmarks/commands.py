"""Time the other commands on a small and a large input: python -m benchmarks.commands [ROW...]"""

import argparse
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.console import QUIET, SERVER, fill
from benchmarks.loads import Loads
from benchmarks.timing import IDS, cost
from ids_daemon.training.fitting import METHODS

Row = tuple[str, str, list[Any], str, list[Any]]

_SEED = 77
_SIZES = (20_000, 1_000_000)


def _over_ipv6(frame: bytes) -> bytes:
    ends = b"".join(b"\x20\x01\x0d\xb8" + bytes(8) + frame[at : at + 4] for at in (26, 30))
    return frame[:12] + struct.pack("!HIHBB", 0x86DD, 6 << 28, len(frame) - 34, frame[23], 64) + ends + frame[34:]


def _in_vxlan(frame: bytes) -> bytes:
    outer = struct.pack("!HHHIBBH8s", 0x0800, 0x4500, len(frame) + 36, 0, 64, 17, 0, b"\xc0\0\2\1\xc0\0\2\2")
    return frame[:12] + outer + struct.pack("!HHHHII", 50_000, 4_789, len(frame) + 16, 0, 8 << 24, 7 << 8) + frame


def _rewrite(source: Path, target: Path, change: Callable[[bytes], bytes]) -> None:
    with source.open("rb") as old, target.open("wb") as new:
        new.write(old.read(24))
        while header := old.read(16):
            frame = change(old.read(int.from_bytes(header[8:12], "little")))
            new.write(header[:8] + struct.pack("<II", len(frame), len(frame)) + frame)


class Commands:
    def __init__(self, loads: Loads, scratch: Path) -> None:
        self._loads, self._scratch, self._tables = loads, scratch, loads.shared / "data/tables"
        self._captures = [loads.made("mixed", packets, _SEED) for packets in _SIZES]
        self._flows = [loads.made("churn", flows, _SEED) for flows in (10_000, 1_000_000)]

    def formats(self) -> Iterator[Row]:
        def shell(command: str) -> Callable[[Path, Path], Any]:
            return lambda source, target: subprocess.run(["sh", "-c", command, "sh", source, target], check=True)

        converters: dict[str, Callable[[Path, Path], Any]] = {
            "pcap": shell('cp "$1" "$2"'),
            "pcapng": shell('editcap -F pcapng "$1" "$2"'),
            **{tool: shell(f'{tool} -1 <"$1" >"$2"') for tool in ("gzip", "zstd", "xz", "bzip2")},
            "IPv6": lambda source, target: _rewrite(source, target, _over_ipv6),
            "VXLAN": lambda source, target: _rewrite(source, target, _in_vxlan),
        }
        small, large = paths = [self._scratch / name for name in ("small", "large")]
        for name, convert in converters.items():
            for source, target in zip(self._captures, paths, strict=True):
                convert(source, target)
            yield f"`replay`, {name}", "20,000 packets", ["replay", small], "1 M packets", ["replay", large]

    def files(self) -> Iterator[Row]:
        folder = self._scratch / "tiny"
        folder.mkdir()
        subprocess.run(["editcap", "-F", "pcap", "-c", "100", self._captures[1], folder / "part.pcap"], check=True)
        names = sorted(folder.iterdir())
        yield "`replay`, tiny files", "100", ["replay", *names[:100]], "10,000", ["replay", *names]
        yield "`replay`, a folder of them", "100", ["replay", folder / "part_000*"], "10,000", ["replay", folder]

    def exports(self) -> Iterator[Row]:
        for features in ("sensor", "cic", "kdd", "kyoto"):
            small, large = (
                ["flows", path, "--features", features, "-o", self._scratch / "f.csv"] for path in self._flows
            )
            yield f"`flows --features {features}`", "10,000 flows", small, "1 M flows", large

    def site(self) -> Iterator[Row]:
        model = self._scratch / "site.model"
        small, large = (
            ["learn", path, "-o", model] for path in (self._captures[1], self._loads.made("mixed", 5_000_000))
        )
        yield "`learn`", "45,000 flows", small, "222,000 flows", large
        small, large = (["model", "compare", "default", model, path] for path in self._captures)
        yield "`model compare`", "20,000 packets", small, "1 M packets", large
        small, large = (["replay", path, "--model", model] for path in self._captures)
        yield "`replay`, a learned model", "20,000 packets", small, "1 M packets", large

    def store(self) -> Iterator[Row]:
        folders = {count: self._loads.folder / f"store-{count}" for count in (100, 1_000_000)}
        for count, folder in folders.items():
            if not folder.exists():
                (draft := self._scratch / folder.name).mkdir()
                fill(draft, count)
                shutil.move(draft, folder)
        commands = {
            "incidents list": [],
            "incidents list --class": ["beacon"],
            "incidents list --host": [QUIET],
            "incidents list --name": ["desk-77"],
            "incidents list --triage": ["new"],
            "incidents report": ["-o", self._scratch / "page.html"],
            "hosts list": [],
            "hosts show": [SERVER],
            "silences list": [],
        }
        for name, rest in commands.items():
            small, large = ([*name.split(), *rest, "--state-dir", folder] for folder in folders.values())
            yield f"`{name}`", "100 incidents", small, "1 M incidents", large

    def methods(self) -> Iterator[Row]:
        model, tables = self._scratch / "m.model", self._tables / "nsl-kdd"
        training = tables / "KDDTrain+_20Percent.txt.gz", tables / "KDDTrain+.txt.gz"
        for method in METHODS:
            small, large = (["train", table, "--method", method, "--all-features", "-o", model] for table in training)
            yield f"`train --method {method}`", "25,000 rows", small, "126,000 rows", large
            small, large = (["evaluate", model, table, "--report", self._scratch / "r.html"] for table in training)
            yield "its `evaluate --report`", "25,000 rows", small, "126,000 rows", large

    def readers(self) -> Iterator[Row]:
        pairs = {
            "NSL-KDD, KDD'99": (
                "nsl-kdd",
                "25,000 rows",
                "nsl-kdd/KDDTrain+_20Percent.txt.gz",
                "494,000 rows",
                "kdd99/kddcup.data_10_percent.gz",
            ),
            "CIC": (
                "cicids2017",
                "1,000 rows",
                "cicids2017/baseline_ddos.csv.gz",
                "56,000 rows",
                "cicids2017-improved",
            ),
        }
        for name, (model, few, small, many, large) in pairs.items():
            runs = [["evaluate", model, self._tables / table] for table in (small, large)]
            yield f"`evaluate`, {name}", few, runs[0], many, runs[1]
        quick = ["--set", "trees=3", "-o", self._scratch / "m.model"]
        kyoto, unsw = (["train", self._tables / folder, *quick] for folder in ("kyoto2006", "unsw-nb15"))
        yield "`train`, 3 trees", "Kyoto, 3,700 rows", kyoto, "UNSW, 82,000 rows", unsw


ROWS = ("formats", "files", "exports", "site", "store", "readers", "methods")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="holds tools/make-load and data/")
    parser.add_argument("--loads", type=Path, default=Path("build/loads"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        commands = Commands(Loads(arguments.loads, arguments.shared), Path(scratch))
        print("| work | small | CPU s | large | CPU s | MB |\n|---|---|---|---|---|---|")
        for name in arguments.rows or ROWS:
            for work, few, small, many, large in getattr(commands, name)():
                if name != "methods":  # It may have to compile.
                    cost(IDS, *small)
                first, second = cost(IDS, *small), cost(IDS, *large)
                print(
                    f"| {work} | {few} | {first.cpu:.1f} | {many} | {second.cpu:.1f} | {second.megabytes:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
