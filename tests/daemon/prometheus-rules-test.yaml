# For `promtool test rules`. In each test the sensor `faulty` must raise the alert, and `sound` must not.
rule_files: [../../config/prometheus-rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="ids-daemon",instance="faulty"}', values: 1 1 0x30}
      - {series: 'up{job="ids-daemon",instance="sound"}', values: 1x32}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsDaemonDown",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_healthy{instance="faulty"}', values: 1 1 0x30}
      - {series: 'ids_healthy{instance="sound"}', values: 1 1 0 1x29}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsCaptureStopped",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_incidents_by_severity_total{severity="high",instance="faulty"}', values: 0x26 1x6}
      - {series: 'ids_incidents_by_severity_total{severity="high",instance="sound"}', values: 0x32}
      - {series: 'ids_incidents_by_severity_total{severity="info",instance="faulty"}', values: 0+5x32}
      - {series: 'ids_incidents_by_severity_total{severity="info",instance="sound"}', values: 0+5x32}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsHighSeverityIncident",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_capture_drops_total{instance="faulty"}', values: 0+50x32}
      - {series: 'ids_capture_drops_total{instance="sound"}', values: 0+1x32}
      - {series: 'ids_packets_total{instance="faulty"}', values: 0+1000x32}
      - {series: 'ids_packets_total{instance="sound"}', values: 0+1000x32}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsPacketsDropped",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_link_packets_total{instance="faulty"}', values: 7x32}
      - {series: 'ids_link_packets_total{instance="sound"}', values: 0+1x32}
      - {series: 'ids_link_up{instance="faulty"}', values: 1x32}
      - {series: 'ids_link_up{instance="sound"}', values: 1x32}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsNoTraffic",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_evictions_total{table="flows",instance="faulty"}', values: 0+100x32}
      - {series: 'ids_evictions_total{table="flows",instance="sound"}', values: 0x28 100x4}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsFlowTableFull",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_shed_total{work="flow_events",instance="faulty"}', values: 0+100x32}
      - {series: 'ids_shed_total{work="flow_events",instance="sound"}', values: 5x32}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsOverloaded",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_sink_failing{sink="webhook",instance="faulty"}', values: 0 1x31}
      - {series: 'ids_sink_failing{sink="webhook",instance="sound"}', values: 0x28 1x4}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsSinkFailing",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_sink_lost_total{sink="webhook",instance="faulty"}', values: 0x25 3x7}
      - {series: 'ids_sink_lost_total{sink="webhook",instance="sound"}', values: 3x32}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsAlertsLost",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_store_resets_total{instance="faulty"}', values: 1x32}
      - {series: 'ids_store_resets_total{instance="sound"}', values: 0x32}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsStoreReset",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_last_reload_refused{instance="faulty"}', values: 0 1x31}
      - {series: 'ids_last_reload_refused{instance="sound"}', values: 0 1 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsReloadRefused",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_link_one_way_connections_total{instance="faulty"}', values: 0+90x32}
      - {series: 'ids_link_one_way_connections_total{instance="sound"}', values: 0+5x32}
      - {series: 'ids_link_connections_total{instance="faulty"}', values: 0+100x32}
      - {series: 'ids_link_connections_total{instance="sound"}', values: 0+100x32}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsMirrorOneDirection",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_link_duplicate_packets_total{instance="faulty"}', values: 0+50x32}
      - {series: 'ids_link_duplicate_packets_total{instance="sound"}', values: 0+50x32}
      - {series: 'ids_link_sampled_packets_total{instance="faulty"}', values: 0+100x32}
      - {series: 'ids_link_sampled_packets_total{instance="sound"}', values: 0+100x32}
      - {series: 'ids_skipped_packets_total{reason="duplicate",instance="faulty"}', values: 0x32}
      - {series: 'ids_skipped_packets_total{reason="duplicate",instance="sound"}', values: 0+50x32}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsMirrorDuplicates",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_link_broadcast_packets_total{instance="faulty"}', values: 0+100x32}
      - {series: 'ids_link_broadcast_packets_total{instance="sound"}', values: 0+10x32}
      - {series: 'ids_link_packets_total{instance="faulty"}', values: 0+100x32}
      - {series: 'ids_link_packets_total{instance="sound"}', values: 0+100x32}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsMirrorOnlyBroadcasts",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 5m
    input_series:
      - {series: 'ids_site_flows_total{fit="unfamiliar",instance="faulty"}', values: 0+50x120}
      - {series: 'ids_site_flows_total{fit="unfamiliar",instance="sound"}', values: 0+10x120}
      - {series: 'ids_site_flows_total{fit="familiar",instance="faulty"}', values: 0+50x120}
      - {series: 'ids_site_flows_total{fit="familiar",instance="sound"}', values: 0+90x120}
      - {series: 'ids_site_expected_unfamiliar_ratio{instance="faulty"}', values: 0.05x120}
      - {series: 'ids_site_expected_unfamiliar_ratio{instance="sound"}', values: 0.05x120}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsTrafficDrifted",alertstate="firing"})
        eval_time: 9h
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_evictions_total{table="windows",instance="faulty"}', values: 0+50x32}
      - {series: 'ids_evictions_total{table="windows",instance="sound"}', values: 7x32}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsHostsForgotten",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_unread_packets_total{wrapper="UDP port 9999",instance="faulty"}', values: 0+90x32}
      - {series: 'ids_unread_packets_total{wrapper="UDP port 9999",instance="sound"}', values: 0+9x32}
      - {series: 'ids_packets_total{instance="faulty"}', values: 0+100x32}
      - {series: 'ids_packets_total{instance="sound"}', values: 0+100x32}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsMirrorUnreadable",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_flow_records_total{instance="faulty"}', values: 0x47}
      - {series: 'ids_flow_records_total{instance="sound"}', values: 0+9x20 180x26}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsNoFlowRecords",alertstate="firing"})
        eval_time: 45m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_exporter_silence_seconds{exporter="192.0.2.1",instance="faulty"}', values: 0+60x37}
      - {series: 'ids_exporter_silence_seconds{exporter="192.0.2.1",instance="sound"}', values: 0+60x20 0+60x16}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsExporterSilent",alertstate="firing"})
        eval_time: 35m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_exporter_sequence_gaps_total{exporter="192.0.2.1",instance="faulty"}', values: 0+50x32}
      - {series: 'ids_exporter_sequence_gaps_total{exporter="192.0.2.1",instance="sound"}', values: 0+1x32}
      - {series: 'ids_exporter_datagrams_total{exporter="192.0.2.1",instance="faulty"}', values: 0+1000x32}
      - {series: 'ids_exporter_datagrams_total{exporter="192.0.2.1",instance="sound"}', values: 0+1000x32}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsExporterDatagramsLost",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_netflow_drops_total{instance="faulty"}', values: 0+50x32}
      - {series: 'ids_netflow_drops_total{instance="sound"}', values: 0+1x32}
      - {series: 'ids_exporter_datagrams_total{exporter="192.0.2.1",instance="faulty"}', values: 0+1000x32}
      - {series: 'ids_exporter_datagrams_total{exporter="192.0.2.1",instance="sound"}', values: 0+1000x32}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsDatagramsDropped",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ids_exporter_unknown_templates_total{exporter="192.0.2.1",instance="faulty"}', values: 0+20x47}
      - {series: 'ids_exporter_unknown_templates_total{exporter="192.0.2.1",instance="sound"}', values: 0+20x20 400x26}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="IdsExporterTemplatesMissing",alertstate="firing"})
        eval_time: 45m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]
