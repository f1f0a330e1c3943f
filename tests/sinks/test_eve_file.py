import os
import resource
import shutil
import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest

from ids_daemon.config import MEGABYTE, EveSettings
from ids_daemon.sinks.eve import notice_line
from ids_daemon.sinks.eve_file import EveFile
from tests.rig import read_events
from tests.samples import notice


@pytest.fixture
def path(tmp_path):
    return tmp_path / "eve.json"


def numbers(*paths):
    assert all(path.read_bytes()[-1:] in (b"", b"\n") for path in paths)
    return [int(event["ids"]["incident_id"], 16) for path in paths for event in read_events(path)]


def write(path, *wanted, **settings):
    with closing(EveFile(str(path), EveSettings(**settings))) as file:
        for number in wanted:
            file.send([notice(number)])


def test_rotation_keeps_whole_lines_and_the_newest_within_the_budget(path):
    path.with_name("eve.json.1").write_text("logrotate's")
    write(path, *range(40), rotate_mb=1 / 1024, budget_mb=10 / 1024)
    files = [*sorted(path.parent.glob("eve.json.old-*")), path]
    kept = numbers(*files)
    assert len(kept) > 5 and kept == list(range(40 - len(kept), 40))
    assert sum(file.stat().st_size for file in files) <= 10 * MEGABYTE / 1024
    assert path.with_name("eve.json.1").exists()
    assert path.stat().st_mode & 0o007 == 0


@pytest.mark.parametrize("method", ["create", "nocreate", "copytruncate"])
def test_logrotate_needs_no_signal(path, need, method):
    need(shutil.which("logrotate"), "logrotate")
    path.with_name("rules").write_text(f"{path} {{\nrotate 2\n{method}\n}}\n")
    with closing(EveFile(str(path), EveSettings())) as file:
        file.send([notice(1)])
        subprocess.run(["logrotate", "--force", "--state", "state", "rules"], cwd=path.parent, check=True)
        file.send([notice(2)])
    assert (numbers(path.with_name("eve.json.1")), numbers(path)) == ([1], [2])


@pytest.mark.parametrize("length", [1, 13, 400])
def test_half_a_line_that_a_kill_left_is_removed(path, length):
    path.write_bytes(notice_line(notice(1)) + notice_line(notice(2))[:length])
    write(path, 3)
    assert numbers(path) == [1, 3]


def test_text_that_is_not_ours_is_kept(path):
    path.write_text("my notes")
    write(path, 1)
    assert path.read_bytes() == b"my notes\n" + notice_line(notice(1))


def test_a_write_that_is_cut_short_is_undone_and_can_be_repeated(path):
    write(path, 1)
    limits, second = resource.getrlimit(resource.RLIMIT_FSIZE), notice(2)
    with closing(EveFile(str(path), EveSettings())) as file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 100, limits[1]))
        try:
            with pytest.raises(OSError, match="too large"):
                file.send([second])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert numbers(path) == [1]
        file.send([second])
    assert numbers(path) == [1, 2]


def test_a_pipe_is_written_in_place(path):
    os.mkfifo(path)
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(path, 1, 2, 3, rotate_mb=1 / 1024)
        assert reader.read().count(b"\n") == 3
    assert path.is_fifo()


def test_a_retry_does_not_repeat_the_lines_that_were_written(path, monkeypatch):
    bulk = SimpleNamespace(lines=lambda: [notice_line(notice(number)) for number in range(3)])

    def refuse(*_):
        raise PermissionError

    with closing(EveFile(str(path), EveSettings(rotate_mb=1 / 1024))) as file:
        with monkeypatch.context() as patched, pytest.raises(PermissionError):
            patched.setattr(EveFile, "_rotate", refuse)
            file.send([bulk])
        file.send([bulk])
    assert numbers(*sorted(path.parent.glob("eve.json.old-*")), path) == [0, 1, 2]
