capture:
  interfaces: [eth0]
  ring_mb: 32
detection:
  home_networks: [10.0.0.0/8, 192.168.0.0/16]
  sensitivity: {scan: high}
  allow:
    - {attacker: 10.0.0.5, class: scan, reason: weekly vulnerability scan, expires: 2099-01-01}
sensor_name: gate
state_dir: state
eve: {min_severity: low, rotate_mb: 8}
syslog: {address: /nonexistent/syslog, facility: local3, min_severity: medium}
webhook: {format: slack, timeout: 5}
metrics: {enabled: false}
store: {keep_days: 36500}
evidence: {packets: 20}
flows: {capacity: 50000, window_capacity: 50000, separate_vlans: true}
