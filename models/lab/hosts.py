"""Two test hosts in closed network namespaces, and the servers on one of them."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

CLIENT, SERVER = "10.77.0.2", "10.77.0.10"
CLIENT6, SERVER6 = "fd77::2", "fd77::10"
SERVER_ADDRESSES = [f"10.77.0.{host}" for host in range(10, 74)]
FLEET = "10.77.0.10-73"
USER, PASSWORD = "lab", "only-in-the-lab"
_MOST_PACKETS = 24_000

_FILES = {
    "nginx.conf": """
        pid {home}/nginx.pid; error_log /dev/null; worker_rlimit_nofile 8192; events {{ worker_connections 4096; }}
        http {{ access_log off; client_body_temp_path {home}/body; root {home}/www; client_max_body_size 50m;
          server {{ listen 80; listen [::]:80; listen 443 ssl;
            ssl_certificate {home}/cert.pem; ssl_certificate_key {home}/key.pem;
            location /admin {{ auth_basic lab; auth_basic_user_file {home}/htpasswd; }}
            location /login {{ return 200 'Wrong name or password. Try again.'; }} }} }}""",
    "sshd_config": "HostKey {home}/host_key\nPidFile none\nUseDNS no\nMaxStartups 100\nPasswordAuthentication yes\n"
    "AuthorizedKeysFile {home}/user_key.pub\nStrictModes no\nSubsystem sftp internal-sftp\n",
    "ssh_config": "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel QUIET\nUser lab\n",
    "vsftpd.conf": "listen=YES\nlocal_enable=YES\nanonymous_enable=NO\nsecure_chroot_dir=/run/sshd\n"
    "pam_service_name=vsftpd\nseccomp_sandbox=NO\nisolate=NO\nisolate_network=NO\n",
}
# The test account exists only inside the server's own mount namespace.
_SERVERS = """
    mount -t tmpfs none /run; mkdir /run/sshd; mount -t tmpfs none /var/log
    mount --bind {home}/passwd /etc/passwd; mount --bind {home}/shadow /etc/shadow
    nginx -e /dev/null -c {home}/nginx.conf
    /usr/sbin/sshd -f {home}/sshd_config -p 22 -o UsePAM=yes
    /usr/sbin/sshd -f {home}/sshd_config -p 2222 -o UsePAM=no
    vsftpd {home}/vsftpd.conf &
    dnsmasq --conf-file=/dev/null --no-resolv --no-hosts --address=/#/10.77.0.10 --pid-file=
"""


def shell(script: str, namespace: str | None = None) -> None:
    inside = ["ip", "netns", "exec", namespace] if namespace else []
    quiet = subprocess.DEVNULL
    subprocess.run([*inside, "sh", "-ec", script], check=True, stdin=quiet, stdout=quiet, timeout=120)


@contextmanager
def server_files() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        home.chmod(0o755)
        for name, text in _FILES.items():
            (home / name).write_text(text.format(home=home))
        (home / "www").mkdir()
        for name, size in {"index.html": 6_000, "small": 200, "image": 40_000, "large": 600_000}.items():
            (home / "www" / name).write_bytes(os.urandom(size))
        (home / "words").write_text(
            "".join(f"guess{number * 7919 % 10 ** (1 + number % 6)}x{number}\n" for number in range(3_000))
        )
        shutil.copy("/etc/passwd", home / "passwd")
        shell(f"""cd {home}
            ssh-keygen -qN '' -t ed25519 -f host_key; ssh-keygen -qN '' -t ed25519 -f user_key
            openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -keyout key.pem -out cert.pem 2>/dev/null
            echo "{USER}:$(openssl passwd -apr1 {PASSWORD})" > htpasswd
            echo "{USER}:x:7777:7777::{home}/www:/bin/sh" >> passwd
            echo "{USER}:$(openssl passwd -6 {PASSWORD}):20000:0:99999:7:::" > shadow
            git init -q www/repo; cp www/image www/repo; git -C www/repo add image
            git -C www/repo -c user.name=lab -c user.email=lab@example.invalid commit -qm first
            chown -R 7777 www/repo""")
        yield home


@contextmanager
def linked_hosts(
    name: str, round_trip_ms: float, clients: Sequence[str] = (CLIENT,), servers: Sequence[str] = SERVER_ADDRESSES
) -> Iterator[tuple[str, str]]:
    """The client's and the server's namespace. Each has one link, `eth0`, and no route beyond it."""
    client, server, wire = spaces = [f"{name}-{role}" for role in ("client", "server", "wire")]
    try:
        shell("\n".join(f"ip netns add {space}" for space in spaces))
        if round_trip_ms:
            shell(f"ip link add eth0 netns {client} type veth peer name left netns {wire}")
            shell(f"ip link add eth0 netns {server} type veth peer name right netns {wire}")
            shell("sysctl -q net.ipv6.conf.all.disable_ipv6=1; ip link set left up; ip link set right up", wire)
            shell(f"{sys.executable} {Path(__file__).with_name('wire.py')} left right {round_trip_ms / 2000} &", wire)
        else:
            shell(f"ip link add eth0 netns {client} type veth peer name eth0 netns {server}")
        for space, addresses, address6 in ((client, clients, CLIENT6), (server, servers, SERVER6)):
            shell("ethtool -K eth0 tx off tso off gso off; ip link set lo up; ip link set eth0 up", space)
            shell("\n".join(f"ip address add {address}/24 dev eth0" for address in addresses), space)
            shell(f"ip address add {address6}/64 dev eth0 nodad", space)
        yield client, server
    finally:
        for space in spaces:
            signal_processes(space)
        for space in spaces:
            subprocess.run(["ip", "netns", "delete", space], check=False)


@contextmanager
def test_hosts(name: str, home: Path, round_trip_ms: float, firewall: str) -> Iterator[tuple[str, str]]:
    """Linked hosts, with nginx, sshd, vsftpd and dnsmasq running on the server."""
    with linked_hosts(name, round_trip_ms) as (client, server):
        shell(_SERVERS.format(home=home), server)
        if firewall:
            add_firewall_rule(server, firewall)
        time.sleep(2)
        yield client, server


def add_firewall_rule(namespace: str, rule: str) -> None:
    chain = "add table inet lab; add chain inet lab in { type filter hook input priority 0; }"
    shell(f"nft '{chain}; add rule inet lab in {rule}'", namespace)


def signal_processes(namespace: str, number: int = signal.SIGKILL) -> None:
    for pid in subprocess.run(["ip", "netns", "pids", namespace], capture_output=True, check=False).stdout.split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), number)


@contextmanager
def capture(namespace: str, file: Path, snap_length: int) -> Iterator[None]:
    options = f"-n -i eth0 -s {snap_length} -B 16384 -c {_MOST_PACKETS} -Z root --immediate-mode -w {file}"
    command = ["ip", "netns", "exec", namespace, "tcpdump", *options.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as recorder:
        assert recorder.stderr is not None
        recorder.stderr.readline()  # It is listening.
        try:
            yield
            time.sleep(1)
        finally:
            recorder.terminate()
            recorder.communicate()
