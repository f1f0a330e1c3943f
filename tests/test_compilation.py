"""The cache of compiled code, and running without the hooks into numba."""

import os
import resource
import subprocess
import sys

import pytest

from ids_daemon.decode import decoder
from tests.traffic import capture, connection, pcap

# It needs one small kernel, which compiles in a second.
FIRST_TIME = "from ids_daemon.sources.file import CaptureFile; print(CaptureFile('a.pcap').first_time())"
VERBOSE = "import logging; logging.basicConfig(level='INFO'); "


@pytest.fixture
def run(tmp_path):
    (tmp_path / "a.pcap").write_bytes(pcap(connection()))

    def first_time(before="", cache=tmp_path / "cache", **options):
        environment = {name: value for name, value in os.environ.items() if "CACHE" not in name and name != "HOME"}
        environment |= {"CACHE_DIRECTORY": str(cache)} if cache else {}
        command = [sys.executable, "-c", VERBOSE + before + FIRST_TIME]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, **options)
        assert (done.returncode, done.stdout) == (0, "1499275800000000\n"), done.stderr
        return done.stderr

    return first_time


@pytest.mark.parametrize(
    "damage",
    [lambda code: b"", lambda code: code[:-9], lambda code: code[:2_000] + bytes(4_096) + code[6_096:]],
    ids=["empty", "cut", "a block of zeros"],
)
def test_a_damaged_cache_is_compiled_again_once(run, tmp_path, damage):
    run()
    files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    for path in files:
        path.write_bytes(damage(path.read_bytes()))
    assert files and "compiling" in run()
    assert "compiling" not in run()


def test_a_full_disk_only_slows_the_start(run):
    assert "cannot keep compiled code" in run(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)))


def test_an_unwritable_cache_is_not_replaced_by_one_that_misses_edits(run, tmp_path):
    assert all("cannot keep compiled code" in run(cache=tmp_path / "a.pcap/cache") for _ in range(2))


def test_a_user_needs_no_home():
    program = (
        "import os, pwd; from ids_daemon.jit import cache_root; pwd.getpwuid = {}.__getitem__; print(cache_root())"
    )
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "None\n"


def test_a_user_id_without_an_account_can_read_a_capture(run, need):
    need(os.geteuid() == 0, "root, to take another user id")
    # It keeps the right to read files, since Python may be installed in root's home.
    become = "import ctypes; libc = ctypes.CDLL(None); libc.prctl(28, 4); libc.setresuid(54321, 54321, 54321); "
    assert "without a home folder" in run(become, cache=None)


@pytest.mark.parametrize("module", ["codegen.JITCodeLibrary", "serialize.dumps"])
def test_a_missing_hook_is_left_out(run, module):
    hide = f"import numba; from ids_daemon import files; kept = numba.core.{module}; del numba.core.{module}; "
    run(hide + f"import ids_daemon.sources.file; numba.core.{module} = kept; ")


@pytest.mark.parametrize("error", [EOFError, OSError])
def test_our_own_fault_is_not_blamed_on_the_capture(monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(decoder, "_decode_frames", fail)
    with pytest.raises(error):
        list(capture(pcap(connection())))


@pytest.mark.parametrize("variable", ["IDS_DAEMON_PLAIN_NUMBA", "NUMBA_BOUNDSCHECK"])
def test_the_packet_path_gives_the_same_events_without_the_hooks_and_with_bounds_checks(
    cli, office_capture, tmp_path, variable
):
    def events(**extra):
        state = tmp_path / str(len(extra))
        return cli("replay", office_capture, "--eve", "-", "--state-dir", state, env=os.environ | extra).stdout

    assert events(**{variable: "1"}) == events() != ""
