"""Servers at work and in trouble, and attacks whose outcome is known. Commands name only the test hosts' addresses."""

import signal
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import services
from hosts import CLIENT, PASSWORD, SERVER, USER, add_firewall_rule, shell, signal_processes

FIRST_CLIENT = 100
"""Client N has the address 10.77.0.N, and an account whose user id is `CLIENT_UIDS` + N."""
CLIENT_UIDS = 20_000
MOST_CLIENTS = 100


class Outage(NamedTuple):
    name: str
    second: int
    begin: Callable[[str], None]
    """Takes the server's namespace."""


class ServerRun(NamedTuple):
    label: str
    name: str
    service: str
    port: int | None
    """The clients start once this port is open."""
    command: str
    seconds: int
    outages: tuple[Outage, ...] = ()
    clients: int = 0
    round_trip_ms: float = 0
    outcome: str = ""
    success: str = f"password: {PASSWORD}"
    """What the command prints if, and only if, the attack succeeds."""


def _stopped(second: int) -> Outage:
    return Outage("stopped", second, signal_processes)


def _frozen(second: int) -> Outage:
    return Outage("frozen", second, partial(signal_processes, number=signal.SIGSTOP))


def _dropped(second: int, packets: str = "meta l4proto { tcp, udp }", name: str = "dropped") -> Outage:
    return Outage(name, second, partial(add_firewall_rule, rule=f"{packets} drop"))


def _overloaded(second: int, command: str) -> Outage:
    """The command holds up every request, so that the clients use up the server's connections."""
    return Outage("overloaded", second, partial(shell, f"{command} &"))


def _loop(pause: float, retry: float, command: str) -> str:
    """Repeat the command about every `pause` seconds, or `retry` seconds after it fails."""
    jittered = f"$(shuf -n 1 -i {int(pause * 700)}-{int(pause * 1300)})e-3"
    return f"for n in $(seq 1000); do if {command}; then sleep {jittered}; else sleep {retry}; fi; done"


def _work(
    name: str,
    service: str,
    port: int,
    command: str,
    *outages: Outage,
    clients: int,
    pause: float,
    retry: float,
    workers: int = 1,
    seconds: int = 110,
    round_trip_ms: float = 0,
    before: str = "",
) -> ServerRun:
    """Each client's workers repeat the command, which has `$client` in front of the program that connects."""
    script = f"""{before}
        for host in $(seq {FIRST_CLIENT} {FIRST_CLIENT + clients - 1}); do for worker in $(seq {workers}); do
          client="setpriv --reuid $(({CLIENT_UIDS} + host))"
          (sleep $(shuf -n 1 -i 0-{int(pause * 1000)})e-3; {_loop(pause, retry, command)}) &
        done; done; wait"""
    return ServerRun("benign", name, service, port, script, seconds, outages, clients, round_trip_ms)


def _guessing(
    name: str, service: str, port: int, command: str, wrong: int, round_trip_ms: float, seconds: int = 170
) -> list[ServerRun]:
    """The command tries the passwords in /run/words: once all wrong, and once with the right one last."""
    return [
        ServerRun(
            "brute-force",
            f"{name}-{outcome}",
            service,
            port,
            f"(head -n {wrong} words; echo {last}) > /run/words\n{command}",
            seconds,
            round_trip_ms=round_trip_ms,
            outcome=outcome,
        )
        for outcome, last in (("failed", "wrong-again"), ("succeeded", PASSWORD))
    ]


def _each_word(pause: str, command: str) -> str:
    return f'for word in $(cat /run/words); do {command} && echo "password: $word"; sleep {pause}; done'


def _hydra(tasks: int, target: str) -> str:
    # It writes a file to resume from into the current folder.
    return f"cd /run; hydra -I -l {USER} -P words -t {tasks} {target}"


def _arp_sweep(name: str, command: str, outcome: str, success: str) -> ServerRun:
    return ServerRun("scan", name, services.SILENT_ADDRESSES, None, command, 120, outcome=outcome, success=success)


_CURL = "curl -sSf --noproxy '*' -m 10 -o /dev/null"
_SSH = "ssh -F ssh_config -o ConnectTimeout=5"
_KEY_SSH = f"{_SSH} -o BatchMode=yes -o ServerAliveInterval=2 -i user_key"
_PSQL = f"env PGPASSWORD={PASSWORD} PGCONNECT_TIMEOUT=3 /usr/lib/postgresql/*/bin/psql -Xh {SERVER} -U {USER} postgres"
_MARIADB = f"mariadb --no-defaults --connect-timeout=3 -h {SERVER} -u {USER} -p{PASSWORD} shop"
_REDIS = f"redis-cli -e --no-auth-warning -h {SERVER} -a {PASSWORD}"
_SMB = f"smbclient -s /dev/null -t 5 -p 445 //{SERVER}/files"
_QUERY = "'select count(*) from orders'"
_LOOK_UP = "$client getent ahosts name$(shuf -n 1 -i 1-150).site.example."
_MAIL = f"$client {_CURL} smtp://{SERVER} --mail-from app@site.example --mail-rcpt {USER}@site.example -T /run/message"
_MESSAGE = "(echo 'Subject: Report'; echo; seq 300) > /run/message"
_WEB_USERS = _loop(0.5, 0.5, f"{_CURL} http://127.0.0.1/small")
_HTTP_CHECK = "option httpchk GET /metrics"
_HALF_OF_FLEET = "ip daddr 10.77.0.20-10.77.0.45"
_DEPLOY = f"""for round in $(seq 12); do
      for host in $(seq 10 21); do
        ({_KEY_SSH} 10.77.0.$host 'cat > /dev/null' < www/index.html && {_KEY_SSH} 10.77.0.$host 'sleep 1; uptime') {{}}
      done; wait; sleep {{}}
    done"""
_SPRAYED = "$(seq -f 10.77.0.%g 10 25)"
_SPRAY = f"""for word in $(cat /run/words); do for server in {_SPRAYED}; do
      sshpass -p $word {_SSH} -o PubkeyAuthentication=no $server 'id; sleep 3; ls -l' && echo "password: $word" &
      sleep 1.5
    done; done; wait"""
_TWO_TO_FIVE = "$(shuf -n 1 -i 2000-5000)e-3"
_FORM = f"""{_CURL} -w '%{{http_code}}' -d "u={USER}&p=$word" http://{SERVER}/login | grep -q 302"""
# xrdp shows a failed login in a dialog and keeps the connection, so the script hangs up.
_RDP = "Xvfb :77 -nolock -nolisten tcp -nolisten unix & sleep 3\n" + _each_word(
    "1", f"DISPLAY=:77 timeout 4 xfreerdp /v:{SERVER} /u:{USER} /p:$word /cert:ignore /size:640x480 /bpp:16"
)

# fmt: off
SERVER_RUNS = [
    ServerRun("benign", "haproxy-half-open-checks", services.NGINX, 80,
              services.haproxy(48, "2s", "") + _WEB_USERS, 100, (_dropped(45, _HALF_OF_FLEET), _stopped(70))),
    ServerRun("benign", "haproxy-http-checks", services.NGINX, 80,
              services.haproxy(24, "3s", _HTTP_CHECK) + _WEB_USERS, 110, (_frozen(45), _stopped(80))),
    ServerRun("benign", "prometheus-stopped", services.NGINX, 9100, services.prometheus("5s"), 110, (_stopped(55),)),
    ServerRun("benign", "prometheus-dropped", services.NGINX, 9100, services.prometheus("15s"), 160, (_dropped(80),),
              round_trip_ms=4),
    _work("resolver-upstream-down", services.UNBOUND, 53, _LOOK_UP,
          _dropped(40, f"ip saddr {CLIENT}", "upstream-dropped"),
          clients=60, pause=4, retry=1, seconds=80, before=services.UPSTREAM_DNS),
    _work("resolver-down", services.UNBOUND, 53, _LOOK_UP, _frozen(35), _stopped(55),
          clients=100, pause=4, retry=2, seconds=70, before=services.UPSTREAM_DNS),
    _work("postgresql-overloaded", services.POSTGRESQL, 5432, f"$client {_PSQL} -c {_QUERY}",
          _overloaded(45, f"{_PSQL} -c 'begin; lock table orders; select pg_sleep(25)'"), _stopped(85),
          clients=4, workers=4, pause=5, retry=1.5),
    _work("postgresql-dropped", services.POSTGRESQL, 5432, f"$client {_PSQL} -c {_QUERY}", _dropped(50),
          clients=24, pause=7, retry=0.5, round_trip_ms=2),
    _work("mariadb-overloaded", services.MARIADB, 3306, f"$client {_MARIADB} -e {_QUERY}",
          _overloaded(45, f"{_MARIADB} -e 'lock tables orders write; select sleep(25)'"), _stopped(85),
          clients=16, pause=5, retry=1),
    _work("mariadb-frozen", services.MARIADB, 3306, f"$client {_MARIADB} -e {_QUERY}", _frozen(50),
          clients=2, workers=8, pause=4, retry=0.5),
    _work("redis-overloaded", services.REDIS, 6379, f"$client {_REDIS} incr visits",
          _overloaded(40, f"{_REDIS} client pause 20000"), _stopped(70),
          clients=6, workers=4, pause=4, retry=0.7, seconds=95),
    _work("postfix", services.POSTFIX, 25, _MAIL, _frozen(50), _stopped(80),
          clients=20, pause=7, retry=2, round_trip_ms=10, before=_MESSAGE),
    _work("samba", services.SAMBA, 445, f"$client {_SMB} -U {USER}%{PASSWORD} -c 'ls; get small /dev/null'",
          _frozen(55), _stopped(85), clients=16, pause=14, retry=2),
    _work("rsync", services.RSYNC, 873,
          f"$client rsync --timeout 5 --contimeout 5 -I rsync://{SERVER}/files/index.html /run/copy-$host",
          _stopped(55), _dropped(85), clients=12, pause=7, retry=2, round_trip_ms=20),
    _work("git-polls", services.SSHD, 22,
          f"$client env GIT_SSH_COMMAND='{_SSH} -i client_key' git ls-remote {SERVER}:repo",
          _frozen(80), _stopped(115), clients=3, pause=5, retry=2, seconds=150, round_trip_ms=15),
    ServerRun("benign", "deploy-parallel", services.SSHD, 22, _DEPLOY.format("&", 25), 150,
              (_stopped(55), _dropped(105)), round_trip_ms=3),
    ServerRun("benign", "deploy-rolling", services.SSHD, 22, _DEPLOY.format("", 10), 150, (_frozen(75),)),
    *_guessing("ssh-spray", services.SSHD_WITH_ONE_WEAK_SERVER, 22, _SPRAY, 2, 12),
    *_guessing("ssh-spray-hydra", services.SSHD_WITH_ONE_WEAK_SERVER, 22,
               f"printf '%s\\n' {_SPRAYED} > /run/servers; " + _hydra(1, "-T 2 -M servers ssh"), 1, 30),
    *_guessing("http-basic-slow", services.NGINX, 80,
               _each_word(_TWO_TO_FIVE, f"{_CURL} -u {USER}:$word http://{SERVER}/admin"), 40, 40),
    *_guessing("http-form-slow", services.NGINX, 80, _each_word(_TWO_TO_FIVE, _FORM), 40, 25),
    *_guessing("smb", services.SAMBA, 445, _each_word("0.8", f"{_SMB} -U {USER}%$word -c ls"), 60, 2),
    *_guessing("ftp", services.VSFTPD, 21, _hydra(3, f"ftp://{SERVER}"), 60, 35),
    *_guessing("pop3", services.DOVECOT, 110, _hydra(6, f"pop3://{SERVER}"), 30, 50),
    *_guessing("imap", services.DOVECOT, 143,
               _each_word("0.2", f"{_CURL} -m 30 -u {USER}:$word imap://{SERVER}/"), 8, 20),
    *_guessing("smtp", services.POSTFIX, 25, _hydra(6, f"smtp://{SERVER}"), 30, 70),
    _guessing("rdp", services.XRDP, 3389, _RDP, 19, 20)[0],
    _arp_sweep("arp-scan", "arp-scan -I eth0 -i 100 10.77.0.1-10.77.0.254", "succeeded", f"{SERVER}\t"),
    _arp_sweep("arp-nmap", f"nmap -n -sn -PR --exclude {CLIENT} 10.77.0.1-254", "succeeded", "Host is up"),
    _arp_sweep("arp-nmap-empty", "nmap -n -sn -PR --max-rate 5 10.77.0.74-254", "failed", "Host is up"),
]
# fmt: on
