# Alert rules for Prometheus. Add this file to rule_files, and name the scrape job ids-daemon.
groups:
  - name: ids-daemon
    rules:
      - alert: IdsDaemonDown
        expr: up{job="ids-daemon"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The sensor does not answer. See `systemctl status ids-daemon`.

      - alert: IdsCaptureStopped
        expr: ids_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A link is down or the packet loop is stuck. /healthz says which.

      - alert: IdsHighSeverityIncident
        expr: sum without (severity) (increase(ids_incidents_by_severity_total{severity="high"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A severe incident opened. See `ids-daemon incidents list --severity high`.

      - alert: IdsPacketsDropped
        expr: rate(ids_capture_drops_total[5m]) > 0.01 * rate(ids_packets_total[5m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of packets are dropped. Raise capture.ring_mb or narrow capture.filter.

      - alert: IdsNoTraffic
        expr: rate(ids_link_packets_total[10m]) == 0 and ids_link_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The link is up but silent. Check the mirror session and capture.filter.

      - alert: IdsFlowTableFull
        expr: rate(ids_evictions_total{table="flows"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Flows are scored early because the table is full. Raise flows.capacity.

      - alert: IdsHostsForgotten
        expr: sum without (table) (rate(ids_evictions_total{table=~"windows|candidates|incidents"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Hosts are forgotten early, so a slow attack may be missed. The log says which table is full.

      - alert: IdsMirrorUnreadable
        expr: rate(ids_unread_packets_total[10m]) / on (job, instance) group_left rate(ids_packets_total[10m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Most traffic is in a wrapper that the sensor cannot read. The wrapper label names it.

      - alert: IdsOverloaded
        expr: sum without (work) (rate(ids_shed_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The sensor sheds evidence or flow events. Narrow capture.filter or turn eve.flows off.

      - alert: IdsSinkFailing
        expr: ids_sink_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Alerts wait for a sink that fails. The log says why.

      - alert: IdsAlertsLost
        expr: increase(ids_sink_lost_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A sink's queue overflowed. The log says why.

      - alert: IdsStoreReset
        expr: ids_store_resets_total > 0
        labels: {severity: warning}
        annotations:
          summary: The incident store was damaged and begun anew. The old one is in the state directory's damaged/.

      - alert: IdsReloadRefused
        expr: ids_last_reload_refused == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The config or model on disk is broken, so a restart would fail. Run `ids-daemon check`.

      - alert: IdsMirrorOneDirection
        expr: rate(ids_link_one_way_connections_total[10m]) / rate(ids_link_connections_total[10m]) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most connections show one direction only. Mirror both, or add the tap's other interface.

      - alert: IdsMirrorDuplicates
        expr: >-
          rate(ids_link_duplicate_packets_total[10m]) / rate(ids_link_sampled_packets_total[10m]) > 0.2
          unless on (job, instance) rate(ids_skipped_packets_total{reason="duplicate"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Packets arrive twice. Mirror each once, or set flows.drop_duplicates.

      - alert: IdsMirrorOnlyBroadcasts
        expr: rate(ids_link_broadcast_packets_total[10m]) / rate(ids_link_packets_total[10m]) > 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Almost all packets are broadcasts. Check that the switch mirrors to this port.

      - alert: IdsTrafficDrifted
        expr: >-
          sum without (fit) (rate(ids_site_flows_total{fit="unfamiliar"}[6h]))
          / sum without (fit) (rate(ids_site_flows_total[6h]))
          > ids_site_expected_unfamiliar_ratio + 0.2
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: Traffic has moved away from what the model learned. Run `ids-daemon learn`, compare and promote.

  # These have data only from a daemon that reads flow records.
  - name: ids-daemon-records
    rules:
      # An exporter has no series until it is first heard, so this also covers one that is silent after a restart.
      - alert: IdsNoFlowRecords
        expr: rate(ids_flow_records_total[10m]) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No flow records arrive. Check the exporters, the firewall and records.exporters, or the followed logs.

      - alert: IdsExporterSilent
        expr: ids_exporter_silence_seconds > 1800
        labels: {severity: warning}
        annotations:
          summary: An exporter has sent nothing for 30 minutes. If it was removed on purpose, restart the daemon.

      - alert: IdsExporterDatagramsLost
        expr: rate(ids_exporter_sequence_gaps_total[10m]) > 0.01 * rate(ids_exporter_datagrams_total[10m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of an exporter's datagrams are lost. Check the path from it, and ids_netflow_drops_total.

      - alert: IdsDatagramsDropped
        expr: >-
          rate(ids_netflow_drops_total[5m])
          > 0.01 * sum without (exporter) (rate(ids_exporter_datagrams_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The kernel drops over 1% of the NetFlow datagrams. Raise the sysctl net.core.rmem_max and restart.

      # After a restart it is normal to wait some minutes for the templates.
      - alert: IdsExporterTemplatesMissing
        expr: rate(ids_exporter_unknown_templates_total[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: An exporter's records cannot be read without their template. Have it send templates every minute.
