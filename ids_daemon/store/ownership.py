"""Who owns the files that we write, and who may read them."""

import ctypes
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ids_daemon.files import whole_output

_CAPABILITY_VERSION_3, _CAP_DAC_READ_SEARCH = 0x2008_0522, 1 << 2
_EFFECTIVE, _PERMITTED = range(2)


@contextmanager
def as_owner_of(folder: Path) -> Iterator[None]:
    """Root writes as the folder's owner, who can then use the files, and whose links lead root's writes nowhere else.

    Only the calling thread changes, and it may still read all that root can, such as its own code.
    """
    if os.geteuid() != 0 or (owner := folder.stat()).st_uid == 0:
        yield
        return
    with suppress(PermissionError):  # They are shared by all threads, so they stay off. Root needs none.
        os.setgroups([])
    libc = ctypes.CDLL(None)
    own_group, own_user = libc.setfsgid(owner.st_gid), libc.setfsuid(owner.st_uid)
    try:
        _keep_reading(libc)
        yield
    finally:
        libc.setfsuid(own_user)
        libc.setfsgid(own_group)


@contextmanager
def output_with_mode(path: Path, mode: int = 0o640) -> Iterator[BinaryIO]:
    """Like `whole_output`, but neither the umask nor an earlier file decides who may read it."""
    with whole_output(path) as stream:
        os.fchmod(stream.fileno(), mode)
        yield stream


def hand_over(folder: Path, name: str) -> None:
    """Give the folder's owner an entry that root owns, and the files in it. No link is followed."""
    if os.geteuid() != 0 or (owner := folder.stat()).st_uid == 0:
        return

    def give(name: str | Path, parent: int | None) -> None:
        with suppress(OSError):  # It is a link, or the disk is read-only; whoever uses it then says so.
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            try:
                status = os.fstat(descriptor)
                is_folder = stat.S_ISDIR(status.st_mode) and parent is None
                if status.st_uid == 0 and (is_folder or (stat.S_ISREG(status.st_mode) and status.st_nlink == 1)):
                    for inner in os.listdir(descriptor) if is_folder else ():  # noqa: PTH208
                        give(inner, descriptor)
                    os.fchown(descriptor, owner.st_uid, owner.st_gid)
            finally:
                os.close(descriptor)

    give(folder / name, None)


def _keep_reading(libc: ctypes.CDLL) -> None:
    """setfsuid has just taken all of root's rights to files. Take back the one to read, if this process has it."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    if libc.capget(header, sets) == 0:
        sets[_EFFECTIVE] |= sets[_PERMITTED] & _CAP_DAC_READ_SEARCH
        libc.capset(header, sets)
