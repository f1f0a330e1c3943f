"""Shell scripts that configure and start Debian's servers inside a test host.

Each runs in the folder of `hosts.server_files`, after `PRIVATE_FILES`, and keeps its state under /run.
No packaged configuration that names another host is read.
"""

from hosts import CLIENT, PASSWORD, SERVER, SERVER_ADDRESSES, USER

# Whatever a program writes disappears with the test host, and names are looked up only on the lab's server.
PRIVATE_FILES = f"""
    for folder in /run /var/log /var/lib /var/cache /var/spool /dev/shm; do mount -t tmpfs none $folder; done
    echo 'nameserver {SERVER}' > /run/resolv.conf; mount --bind /run/resolv.conf /etc/resolv.conf
    mount --bind passwd /etc/passwd; mount --bind shadow /etc/shadow
    export HOME=/run; mkdir /run/sshd
"""


def _file(path: str, text: str) -> str:
    """A command that writes the text, with shell variables expanded."""
    lines = "\n".join(line.strip() for line in text.strip().splitlines())
    return f"\ncat > {path} <<END\n{lines}\nEND\n"


# nginx cannot test a request's body, so it passes the form to itself in a header.
NGINX = (
    _file(
        "/run/nginx.conf",
        rf"""pid /run/nginx.pid; error_log /dev/null; events {{ worker_connections 1024; }}
        http {{ access_log off; root $PWD/www; default_type text/plain;
          server {{ listen 80; listen 9100;
            location /metrics {{ return 200 '$(seq -f 'lab_metric_%g 1' 60)\n'; }}
            location /admin {{ auth_basic lab; auth_basic_user_file $PWD/htpasswd; try_files /index.html =404; }}
            location /login {{ proxy_set_header Form \$request_body; proxy_pass http://127.0.0.1/check; }}
            location /check {{
              if (\$http_form = 'u={USER}&p={PASSWORD}') {{ add_header Set-Cookie session=1; return 302 /index.html; }}
              return 200 'Wrong name or password. $(seq -s ' ' 300)'; }} }} }}""",
    )
    + "mkdir /var/lib/nginx; nginx -e /dev/null -c /run/nginx.conf"
)

SSHD = "/usr/sbin/sshd -f $PWD/sshd_config -o UsePAM=yes"
SSHD_WITH_ONE_WEAK_SERVER = (
    _file("/run/sshd_config", f"Include $PWD/sshd_config\nMatch LocalAddress *,!{SERVER_ADDRESSES[11]}\nDenyUsers *")
    + "/usr/sbin/sshd -f /run/sshd_config -o UsePAM=yes"
)
VSFTPD = "vsftpd $PWD/vsftpd.conf &"

UPSTREAM_DNS = (
    "dnsmasq --conf-file=/dev/null --no-resolv --no-hosts --pid-file= --local-ttl=30 --local=/#/"
    f" --address=/site.example/{SERVER} --bind-interfaces --listen-address={CLIENT}"
)
# The hints replace the root servers that are compiled in.
UNBOUND = (
    _file("/run/root.hints", f". 3600 NS root.example.\nroot.example. 3600 A {CLIENT}")
    + _file(
        "/run/unbound.conf",
        f"""server:
        interface: {SERVER}
        access-control: 10.77.0.0/24 allow
        do-ip6: no
        module-config: iterator
        root-hints: /run/root.hints
        use-syslog: no
        forward-zone:
        name: .
        forward-addr: {CLIENT}""",
    )
    + "unbound -c /run/unbound.conf"
)

_ORDERS = "create table orders (id int);\ninsert into orders values (1), (2), (3);"
POSTGRESQL = f"""
    install -d -o postgres /run/postgresql; echo {PASSWORD} > /run/password
    as_postgres="setpriv --reuid postgres --regid postgres --clear-groups $(echo /usr/lib/postgresql/*/bin)"
    $as_postgres/initdb -N -D /run/postgresql/data -U {USER} --pwfile /run/password -A scram-sha-256 --locale C
    echo 'host all all 10.77.0.0/24 scram-sha-256' >> /run/postgresql/data/pg_hba.conf
    $as_postgres/pg_ctl -D /run/postgresql/data -l /dev/null -o '-h {SERVER} -N 10' start
    PGPASSWORD={PASSWORD} psql -h {SERVER} -U {USER} postgres -c '{_ORDERS}'"""

MARIADB = (
    _file(
        "/run/init.sql",
        f"create database shop;\nuse shop;\n{_ORDERS}\ngrant all on shop.* to {USER} identified by '{PASSWORD}';",
    )
    + f"""options='--no-defaults --datadir=/run/mysqld --user=mysql --innodb-log-file-size=8M --skip-name-resolve'
    mariadb-install-db $options --skip-test-db
    mariadbd $options --bind-address={SERVER} --max-connections=10 --init-file=/run/init.sql &"""
)

REDIS = f"redis-server --bind {SERVER} --requirepass {PASSWORD} --maxclients 12 --dir /run --save '' --daemonize yes"

DOVECOT = (
    _file(
        "/run/dovecot.conf",
        f"""protocols = imap pop3
        listen = {SERVER}
        ssl = no
        disable_plaintext_auth = no
        auth_mechanisms = plain login
        log_path = /var/log/dovecot
        mail_location = maildir:/run/mail
        passdb {{
          driver = passwd-file
          args = /run/mail-users
        }}
        userdb {{
          driver = passwd
        }}
        service auth {{
          unix_listener /run/sasl {{
            mode = 0666
          }}
        }}""",
    )
    + f"echo '{USER}:{{PLAIN}}{PASSWORD}' > /run/mail-users; install -d -o {USER} /run/mail\n"
    + "dovecot -c /run/dovecot.conf\n"
)

# Every message is discarded, and there is no SMTP client that could relay one.
POSTFIX = (
    DOVECOT
    + "mkdir /run/postfix /var/spool/postfix; cp -r /etc/postfix/* /run/postfix; mount --bind /run/postfix /etc/postfix"
    + _file(
        "/etc/postfix/main.cf",
        f"""compatibility_level = 3.6
        myhostname = mail.site.example
        inet_interfaces = {SERVER}
        inet_protocols = ipv4
        mynetworks = 10.77.0.0/24
        mydestination =
        alias_maps =
        default_transport = discard
        smtpd_peername_lookup = no
        smtpd_sasl_auth_enable = yes
        smtpd_sasl_type = dovecot
        smtpd_sasl_path = /run/sasl
        maillog_file = /var/log/postfix""",
    )
    + "postconf -F '*/*/chroot = n'; postconf -MX smtp/unix relay/unix; postfix start"
)

SAMBA = (
    _file(
        "/run/smb.conf",
        f"""[global]
        server role = standalone server
        interfaces = {SERVER}/24
        bind interfaces only = yes
        disable netbios = yes
        load printers = no
        [files]
        path = $PWD/www""",
    )
    + f"""mkdir -p /var/lib/samba/private /var/log/samba /var/cache/samba /run/samba
    printf '%s\\n' {PASSWORD} {PASSWORD} | smbpasswd -c /run/smb.conf -s -a {USER}
    smbd -s /run/smb.conf"""
)

RSYNC = (
    _file(
        "/run/rsyncd.conf", f"address = {SERVER}\nreverse lookup = no\n[files]\npath = $PWD/www\nmax connections = 10"
    )
    + "rsync --daemon --config /run/rsyncd.conf"
)

# As packaged, xrdp passes logins only to its session manager on loopback.
XRDP = "mkdir -p /run/xrdp/sockdir; xrdp-sesman; xrdp"

# The kernel answers no ARP request for an address of host scope when arp_ignore is 3.
SILENT_ADDRESSES = """
    sysctl -q net.ipv4.conf.all.arp_ignore=3
    for host in 1 $(seq 3 9) $(seq 74 254); do ip address add 10.77.0.$host/32 scope host dev lo; done"""


def haproxy(backends: int, check_interval: str, check_option: str) -> str:
    """Without an option, a check resets the connection before the server has accepted it."""
    servers = "\n".join(f"server {address} {address}:80" for address in SERVER_ADDRESSES[:backends])
    configuration = f"""global
        nbthread 1
        maxconn 200
        defaults
        mode http
        timeout connect 5s
        timeout client 50s
        timeout server 50s
        option redispatch
        listen web
        bind 127.0.0.1:80
        {check_option}
        default-server check inter {check_interval}
        {servers}"""
    return _file("/run/haproxy.cfg", configuration) + "haproxy -D -f /run/haproxy.cfg\n"


def prometheus(interval: str) -> str:
    targets = [f"{address}:9100" for address in SERVER_ADDRESSES]
    job = f"{{job_name: node, scrape_interval: {interval}, static_configs: [{{targets: {targets}}}]}}"
    return (
        _file("/run/prometheus.yml", f"scrape_configs: [{job}]")
        + "prometheus --config.file /run/prometheus.yml --storage.tsdb.path /run/data"
        + " --web.listen-address 127.0.0.1:9090"
    )
