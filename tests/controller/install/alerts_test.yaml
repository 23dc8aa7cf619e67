# For `promtool test rules`. Each alert is seen to fire, and to stay quiet on what is routine.
rule_files: [../../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'moorage_leader{pod="a"}', values: 1x10 0x80}
      - {series: 'moorage_leader{pod="b"}', values: 0x90}
      - {series: moorage_watchdog_ready, values: 1x90}
      - {series: 'moorage_watches_down{pod="a"}', values: 0 1 0x8 2x80}
      - {series: moorage_holds_honoured, values: 1x10 0x80}
      - {series: 'moorage_waiting_groups{reason="NoRoom"}', values: 3x90}
      - {series: 'moorage_waiting_groups{reason="NoSuitableNode"}', values: 1x5 0x4 1x80}
      - {series: 'moorage_held_room{resource="cpu"}', values: 10x90}
      - {series: 'moorage_idle_room{resource="cpu"}', values: 1x10 8x80}
      - {series: 'moorage_held_room{resource="memory"}', values: 0x90}
      - {series: 'moorage_idle_room{resource="memory"}', values: 0x90}
      - {series: 'moorage_webhook_seconds_bucket{webhook="gate",le="0.5"}', values: 0+10x10 100x80}
      - {series: 'moorage_webhook_seconds_bucket{webhook="gate",le="1"}', values: 0+10x91}
      - {series: 'moorage_webhook_seconds_bucket{webhook="gate",le="+Inf"}', values: 0+10x91}
      - {series: moorage_missed_pods_total, values: 0x80 2x9}
      - {series: moorage_api_writes_total, values: 0+10x90}
      - {series: 'moorage_api_write_failures_total{outcome="stale"}', values: 0+4x90}
      - {series: 'moorage_api_write_failures_total{outcome="denied"}', values: 0x20 0+4x70}
      - {series: moorage_handover_seconds_count, values: 0+10x90}
      - {series: moorage_mispredictions_total, values: 0+1x20 20+9x70}
      - {series: moorage_planner_errors_total, values: 0x84 1x5}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname, reason, resource) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="MoorageHasNoLeader"}', value: 1}
          - {labels: '{alertname="MoorageWatchesDown"}', value: 1}
          - {labels: '{alertname="MoorageHoldsIgnored"}', value: 1}
          - {labels: '{alertname="MoorageRunsStuck",reason="NoSuitableNode"}', value: 1}
          - {labels: '{alertname="MoorageShortOfRoom"}', value: 1}
          - {labels: '{alertname="MoorageRoomIdle",resource="cpu"}', value: 1}
          - {labels: '{alertname="MoorageWebhookSlow"}', value: 1}
          - {labels: '{alertname="MoorageWebhookMissed"}', value: 1}
          - {labels: '{alertname="MoorageWritesFailing"}', value: 1}
          - {labels: '{alertname="MoorageMispredicts"}', value: 1}
          - {labels: '{alertname="MooragePlannerErrors"}', value: 1}
      - expr: ALERTS{alertname="MoorageWritesFailing"}
        eval_time: 20m
        exp_samples: []
  - name: A stuck leader and a starved namespace, but neither a short wait nor one for a claim
    interval: 1m
    input_series:
      - {series: 'moorage_leader{pod="a"}', values: 1x60}
      - {series: moorage_watchdog_ready, values: 1x60}
      - {series: 'moorage_unexplained_wait_seconds{pod="b"}', values: 2x40 60+60x19}
      - {series: moorage_placements_total, values: 0+1x60}
      - {series: 'moorage_longest_wait_seconds{run_namespace="starved",reason="NoRoom"}', values: 0+60x60}
      - {series: 'moorage_longest_wait_seconds{run_namespace="busy",reason="NoRoom"}', values: 300x60}
      - {series: 'moorage_longest_wait_seconds{run_namespace="serial",reason="ClaimQueue"}', values: 0+60x60}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: count by (alertname, run_namespace) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="MoorageLeaderStuck"}', value: 1}
          - {labels: '{alertname="MoorageNamespaceStarved",run_namespace="starved"}', value: 1}
  - name: The remark on holds leaves out Moorage's placeholders, and nothing else
    interval: 1m
    input_series:
      - {series: 'kube_pod_info{namespace="moorage-system",pod="hold-x"}', values: 1x2}
      - {series: 'kube_pod_info{namespace="moorage-system",pod="moorage-x"}', values: 1x2}
      - {series: 'kube_pod_info{namespace="ci",pod="hold-x"}', values: 1x2}
    promql_expr_test:
      - expr: kube_pod_info unless on (namespace, pod) kube_pod_info{namespace="moorage-system", pod=~"(hold|scout|probe)-.*"}
        eval_time: 1m
        exp_samples:
          - {labels: 'kube_pod_info{namespace="moorage-system",pod="moorage-x"}', value: 1}
          - {labels: 'kube_pod_info{namespace="ci",pod="hold-x"}', value: 1}
  - name: A release, one that keeps failing, and a watchdog that is lost, but neither one failure nor a short gap
    interval: 1m
    input_series:
      - {series: moorage_leader, values: 1x90}
      - {series: moorage_watchdog_ready, values: 1x2 0x3 1x62 0x20}
      - {series: 'moorage_watchdog_releases_total{outcome="done"}', values: 0x20 3x69}
      - {series: 'moorage_watchdog_releases_total{outcome="failed"}', values: 0x20 1x29 3+2x9 21x29}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 15m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 27m
        exp_samples:
          - {labels: '{alertname="MoorageRunsReleased"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="MoorageRunsReleased"}', value: 1}
          - {labels: '{alertname="MoorageReleaseFailing"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="MoorageHasNoWatchdog"}', value: 1}
