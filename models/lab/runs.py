"""What the lab records. Every command names only the server's own addresses, and is ended after `seconds`."""

from typing import NamedTuple

from hosts import FLEET, PASSWORD, SERVER, SERVER6, USER


class Run(NamedTuple):
    label: str
    name: str
    command: str
    round_trip_ms: float = 0
    seconds: int = 45
    firewall: str = ""


_FILTERED = "tcp dport != { 22, 80 } drop"
_MOSTLY_DOWN = "ip daddr 10.77.0.16-10.77.0.70 drop"
_NMAP, _SWEEP = "nmap -n -Pn --disable-arp-ping", "nmap -n --disable-arp-ping --send-ip"
_HPING = f"hping3 -n -q {SERVER}"
_GUESS = f"-l {USER} -P words -I"
_SLOW = "slowhttptest -p 3"
_SSH = "ssh -F ssh_config -i user_key"
_PASSWORD_SSH = f"sshpass -p {PASSWORD} ssh -F ssh_config -o PubkeyAuthentication=no"
_CURL = "curl -sk --noproxy '*' -m 10 -o /dev/null"


def _repeat(times: int, pause: float, command: str) -> str:
    return f"for n in $(seq {times}); do {command}; sleep {pause}; done"


def _pool(connections: int, seconds: int) -> str:
    return f"""python3 -c '
import http.client, time
pool = [http.client.HTTPConnection("{SERVER}") for _ in range({connections})]
for _ in range({seconds} // 20):
    for connection in pool:
        connection.request("GET", "/small"); connection.getresponse().read()
    time.sleep(20)'"""


RUNS = [
    Run("scan", "syn", f"{_NMAP} -sS {SERVER}"),
    Run("scan", "syn-filtered", f"{_NMAP} -sS {SERVER}", 30, firewall=_FILTERED),
    Run("scan", "syn-many-ports", f"{_NMAP} -sS -T4 -p 1-12000 {SERVER}"),
    Run("scan", "syn-few-ports", f"{_NMAP} -sS --top-ports 24 {SERVER}", 10),
    Run("scan", "syn-fragments", f"{_NMAP} -sS -f -F {SERVER}"),
    Run("scan", "syn-polite", f"{_NMAP} -sS -T2 -F {SERVER}", 80, 60),
    Run("scan", "syn-sneaky", f"{_NMAP} -sS -T1 --top-ports 30 {SERVER}", 0, 480),
    Run("scan", "syn-ipv6", f"{_NMAP} -6 -sS {SERVER6}", 5),
    Run("scan", "connect", f"{_NMAP} -sT {SERVER}", 2),
    Run("scan", "connect-many-ports", f"{_NMAP} -sT -T5 -p 1-8000 {SERVER}"),
    Run("scan", "connect-filtered", f"{_NMAP} -sT -F {SERVER}", 120, firewall=_FILTERED),
    Run("scan", "versions", f"{_NMAP} -sS -sV -O {SERVER}", 1, 90),
    Run("scan", "fin", f"{_NMAP} -sF {SERVER}"),
    Run("scan", "null", f"{_NMAP} -sN -F {SERVER}", 40),
    Run("scan", "xmas", f"{_NMAP} -sX {SERVER}", 15, firewall=_FILTERED),
    Run("scan", "ack", f"{_NMAP} -sA {SERVER}"),
    Run("scan", "maimon", f"{_NMAP} -sM -F {SERVER}", 20),
    Run("scan", "udp", f"{_NMAP} -sU -F {SERVER}", 0, 120),
    Run("scan", "udp-filtered", f"{_NMAP} -sU {SERVER}", 25, 60, "meta l4proto udp drop"),
    Run("scan", "hping-ports", f"{_HPING} -S -p ++1 -i u20000 -c 600"),
    Run("scan", "ping-sweep", f"{_SWEEP} -sn -PE {FLEET}", 0, firewall=_MOSTLY_DOWN),
    Run("scan", "discovery", f"{_SWEEP} -sn {FLEET}", 10, firewall=_MOSTLY_DOWN),
    Run("scan", "closed-port-sweep", f"{_NMAP} -sS -p 445 {FLEET}", 3),
    Run("scan", "ssh-sweep", f"{_NMAP} -sT -p 22 {FLEET}", 30, firewall=_MOSTLY_DOWN),
    Run("scan", "udp-sweep", f"{_NMAP} -sU -p 161 {FLEET}", 0, firewall=_MOSTLY_DOWN),
    Run("scan", "network", f"{_NMAP} -sS --top-ports 20 {FLEET}", 1),
    Run("flood", "syn", f"{_HPING} -S -p 80 -i u200 -c 8000"),
    Run("flood", "syn-slow", f"{_HPING} -S -p 22 -i u25000 -c 1500", 40),
    Run("flood", "syn-data", f"{_HPING} -S -p 80 -d 120 -w 64 -i u1000 -c 4000", 10),
    Run("flood", "syn-closed", f"{_HPING} -S -p 8080 -i u500 -c 5000"),
    Run("flood", "syn-one-port", f"{_HPING} -S -p 80 -k -s 20 -i u2000 -c 3000"),
    Run("flood", "ack", f"{_HPING} -A -p 80 -i u500 -c 4000", 5),
    Run("flood", "rst", f"{_HPING} -R -p 80 -i u500 -c 4000"),
    Run("flood", "xmas", f"{_HPING} -F -P -U -p 443 -i u1000 -c 3000"),
    Run("flood", "udp", f"{_HPING} -2 -p 80 -i u200 -c 6000"),
    Run("flood", "udp-one-flow", f"{_HPING} -2 -p 5000 -k -d 1024 -i u500 -c 10000"),
    Run("flood", "udp-ports", f"{_HPING} -2 -p ++1 -k -d 1400 -i u300 -c 6000"),
    Run("flood", "udp-dns", f"{_HPING} -2 -p 53 -d 40 -i u2000 -c 3000", 20),
    Run("flood", "icmp", f"{_HPING} -1 -i u300 -c 10000"),
    Run("flood", "icmp-fragments", f"{_HPING} -1 -d 8000 -i u8000 -c 1000"),
    Run("flood", "ping", f"ping -n -f -c 2500 -s 1000 {SERVER}", 30),
    Run("flood", "http", f"ab -q -n 2000 -c 100 http://{SERVER}/", 20),
    Run("flood", "http-keep-alive", f"ab -q -k -n 12000 -c 200 http://{SERVER}/small", 40),
    Run("flood", "https", f"ab -q -n 800 -c 80 https://{SERVER}/small", 60),
    Run("slow-dos", "headers", f"{_SLOW} -H -c 500 -r 200 -i 10 -l 70 -u http://{SERVER}/", 0, 80),
    Run("slow-dos", "headers-few", f"{_SLOW} -H -c 50 -r 50 -i 10 -l 60 -u http://{SERVER}/", 50, 70),
    Run("slow-dos", "headers-ramp", f"{_SLOW} -H -c 200 -r 5 -i 15 -l 90 -u http://{SERVER}/", 100, 100),
    Run("slow-dos", "headers-tls", f"{_SLOW} -H -c 150 -r 50 -i 5 -l 50 -u https://{SERVER}/", 20, 60),
    Run("slow-dos", "body", f"{_SLOW} -B -c 300 -r 100 -i 10 -s 8192 -l 60 -u http://{SERVER}/login", 10, 70),
    Run(
        "slow-dos", "read", f"{_SLOW} -X -c 200 -r 100 -w 512 -y 1024 -n 5 -z 32 -l 50 -u http://{SERVER}/large", 5, 60
    ),
    Run("brute-force", "ssh", f"hydra {_GUESS} ssh://{SERVER}", 0, 150),
    Run("brute-force", "ssh-four", f"hydra {_GUESS} -t 4 ssh://{SERVER}", 60, 240),
    Run("brute-force", "ssh-one", f"hydra {_GUESS} -t 1 ssh://{SERVER}", 15, 480),
    Run("brute-force", "ssh-no-delay", f"hydra {_GUESS} -t 4 ssh://{SERVER}:2222", 30, 60),
    Run("brute-force", "ssh-ipv6", f"hydra {_GUESS} -6 -t 8 ssh://[{SERVER6}]", 5, 120),
    Run("brute-force", "ssh-medusa", f"medusa -h {SERVER} -u {USER} -P words -t 2 -M ssh", 25, 200),
    Run(
        "brute-force",
        "ssh-script",
        _repeat(40, 0.2, f"{_PASSWORD_SSH.replace(PASSWORD, 'guess$n')} {SERVER} true"),
        8,
        150,
    ),
    Run("brute-force", "ftp", f"hydra {_GUESS} ftp://{SERVER}", 0, 120),
    Run("brute-force", "ftp-two", f"hydra {_GUESS} -t 2 ftp://{SERVER}", 90, 240),
    Run("brute-force", "ftp-medusa", f"medusa -h {SERVER} -u {USER} -P words -M ftp", 2, 240),
    Run("brute-force", "ftp-script", _repeat(40, 0.1, f"{_CURL} -u {USER}:guess$n ftp://{SERVER}/"), 30, 150),
    Run("brute-force", "http-basic", f"hydra {_GUESS} -t 4 http-get://{SERVER}/admin", 30, 30),
    Run("brute-force", "http-form", f"hydra {_GUESS} {SERVER} http-post-form '/login:u=^USER^&p=^PASS^:Wrong'", 50, 20),
    Run("benign", "ssh-jobs", _repeat(120, 0.5, f"{_SSH} {SERVER} uptime"), 0, 200),
    Run("benign", "ssh-jobs-far", _repeat(60, 3, f"{_SSH} -p 2222 {SERVER} 'sleep $(($$ % 3)); ls -l'"), 70, 300),
    Run("benign", "ssh-password-jobs", _repeat(50, 2, f"{_PASSWORD_SSH} {SERVER} df"), 20, 200),
    Run("benign", "ssh-fleet", _repeat(60, 0.1, f"{_SSH} 10.77.0.$((n + 10)) uname -a"), 2, 90),
    Run("benign", "scp", _repeat(30, 1, f"scp -F ssh_config -i user_key {SERVER}:image /dev/null"), 10, 90),
    Run("benign", "git", _repeat(60, 1, f"GIT_SSH_COMMAND='{_SSH}' git ls-remote {SERVER}:repo"), 35, 150),
    Run("benign", "ftp-jobs", _repeat(60, 1, f"{_CURL} -u {USER}:{PASSWORD} ftp://{SERVER}/small"), 12, 120),
    Run("benign", "health-checks", _repeat(200, 0.5, f"{_CURL} http://{SERVER}/small"), 0, 130),
    Run("benign", "api-client", _repeat(200, 0.1, f"{_CURL} https://{SERVER}/small"), 25, 90),
    Run("benign", "pages", _repeat(12, 4, f"{_CURL} -Z 'https://{SERVER}/index.html?[1-30]'"), 40, 90),
    Run("benign", "downloads", _repeat(6, 1, f"{_CURL} http://{SERVER}/large"), 20),
    Run("benign", "dead-server", _repeat(300, 0.2, f"{_CURL} http://{SERVER}:5432/"), 1, 90),
    Run("benign", "silent-server", _repeat(40, 0, f"{_CURL} -m 3 https://{SERVER}/"), 0, 130, _FILTERED),
    Run("benign", "look-ups", _repeat(600, 0.02, f"dig +tries=1 @{SERVER} name$n.example"), 15, 90),
    Run("benign", "ping", f"ping -n -i 0.2 -c 300 {SERVER}", 50, 70),
    Run("benign", "keep-alive-pool", _pool(200, 100), 2, 130),
]
