"""The files of one capture that was saved in parts, named by their folder or by a glob."""

import glob
import logging
from pathlib import Path

from ids_daemon.capture.file import CaptureFile, NotACaptureError
from ids_daemon.errors import UserError

log = logging.getLogger(__name__)


def capture_files(name: str) -> list[str]:
    """The files that a name stands for, in the order of their first packets."""
    if name == "-" or (Path(name).exists() and not Path(name).is_dir()):
        return [name]
    pattern = str(Path(glob.escape(name)) / "*") if Path(name).is_dir() else name
    files = [file for file in glob.glob(pattern, recursive=True) if Path(file).is_file()]  # noqa: PTH207
    if not files and not Path(name).is_dir():
        raise UserError(f"cannot read {name}: there is no such file; check the path")
    # Names cannot give the order: tcpdump numbers its files without padding, and a ring overwrites the first ones.
    starts, others = {}, []
    for file in sorted(files, key=lambda file: (len(file), file)):
        try:
            starts[file] = CaptureFile(file, batch_packets=64).first_time() or 0
        except NotACaptureError:
            others.append(file)
    if not starts:
        raise UserError(f"{name} holds no pcap or pcapng capture; name the folder that holds the files themselves")
    for file in others:
        log.warning("%s is empty or not a capture, and is left out", file)
    return sorted(starts, key=starts.__getitem__)
