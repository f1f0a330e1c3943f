import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

# scikit-learn skips one estimator check unless this is set before SciPy is imported.
os.environ["SCIPY_ARRAY_API"] = "1"

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def need():
    """Skip with a reason when something is missing. In CI nothing may be missing."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

    return check


@pytest.fixture(scope="session")
def shared(need):
    need(SHARED.is_dir(), "the public captures and tables in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def cli():
    """Run the command as a user does, and check its exit status."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "ids_daemon", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        # Which test meets the cold cache depends on the order.
        done.stderr = re.sub(r"(?m)^ids-daemon: compiling for this machine.*\n", "", done.stderr)
        return done

    return run


@pytest.fixture
def pair(need):
    """Two test hosts on a veth pair, with no route out."""
    from tests.rig import Pair

    need(os.geteuid() == 0 and shutil.which("ip"), "root and iproute2, for network namespaces")
    with Pair() as hosts:
        yield hosts


@pytest.fixture(scope="session")
def office_capture(tmp_path_factory):
    """Ordinary traffic, with a scan from 192.168.1.66 and a flood of 192.168.1.10. It has whole payloads."""
    from ids_daemon.simulation import demo, write_pcap

    path = tmp_path_factory.mktemp("office") / "office.pcap"
    with path.open("wb") as stream:
        write_pcap(stream, demo(), snap_length=None)
    return path


@pytest.fixture(scope="session")
def kdd_table(tmp_path_factory):
    """300 normal rows and 300 of a SYN flood."""
    counts = np.random.default_rng(0).integers(1, 20, 300)
    rows = [f"0,tcp,http,SF,{200 + count},900{',0' * 16},{count}{',0' * 18},normal." for count in counts]
    rows += [f"0,tcp,private,S0,0,0{',0' * 16},{200 + count}{',1' * 18},neptune." for count in counts]
    path = tmp_path_factory.mktemp("table") / "kdd.txt"
    path.write_text("\n".join(rows))
    return path
