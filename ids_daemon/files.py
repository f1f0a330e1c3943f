"""Opening the files that users name."""

import bz2
import gzip
import io
import lzma
import os
import secrets
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import BinaryIO, cast

from ids_daemon.errors import UserError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DAMAGED_STREAM = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)


def packaged(name: str) -> Path:
    """A file that ships in the wheel, such as `models/default.model`."""
    return Path(str(files("ids_daemon") / "data" / name))


def decompressed(stream: io.BufferedReader) -> io.BufferedIOBase:
    """The content of a plain, gzip, bzip2, xz or zstd stream. Reading it may raise any of DAMAGED_STREAM."""
    magic = stream.peek(6)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=stream)
    if magic.startswith(b"BZh"):
        return bz2.BZ2File(stream)
    if magic.startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(stream)
    if magic.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):  # pzstd begins with a skippable frame.
        return zstd.ZstdFile(stream)
    return stream


@contextmanager
def whole_output(name: str | Path) -> Iterator[BinaryIO]:
    """Write an output whole or not at all. `-` is standard output; a device or pipe is written in place."""
    if name == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if Path(name).exists() and not Path(name).is_file():
        with _create(Path(name), "wb", name) as device:
            yield device
        return
    target = Path(name).resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with _create(draft, "xb", name) as stream:
            if target.exists():
                draft.chmod(target.stat().st_mode & 0o777)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        if draft.exists():
            draft.unlink()


def _create(path: Path, mode: str, shown: str | Path) -> BinaryIO:
    try:
        return cast(BinaryIO, path.open(mode))
    except OSError as error:
        raise UserError(f"cannot write {shown}: {error.strerror}; name a file in a folder you can write to") from error
