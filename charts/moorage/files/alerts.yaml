# Holds are pods that stay Pending on purpose, and scouts do while a run waits. So alerts on pending pods, such as
# KubePodNotReady, fire for them. Leave them out by ending such an alert's expression with:
#
#   unless on (namespace, pod) kube_pod_info{namespace="moorage-system", pod=~"(hold|scout|probe)-.*"}
#
# Or by their label moorage.dev/role, where kube-state-metrics exports it.
groups:
  - name: moorage
    rules:
      - alert: MoorageHasNoLeader
        expr: absent(moorage_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Moorage replica leads.
          description: New runs start without Moorage, and the watchdog frees those in flight. Run moorage doctor.
      - alert: MoorageLeaderStuck
        expr: max(moorage_unexplained_wait_seconds) > 120 and on () max(moorage_leader) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: A Moorage replica leads, but task pods stay gated and their runs give no reason.
          description: Read the leader's log, and delete its pod so that another replica leads.
      - alert: MoorageWatchesDown
        expr: moorage_watches_down > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A Moorage replica has an old view of the cluster.
          description: Its log has the cause under "watch interrupted".
      - alert: MoorageHoldsIgnored
        expr: min(moorage_holds_honoured) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The scheduler ignores holds.
          description: Runs are placed, but other pods can take their room between tasks. Run moorage doctor.
      - alert: MoorageRunsStuck
        expr: sum by (reason) (moorage_waiting_groups{reason=~"NoSuitableNode|VolumeCannotMove|ClaimsApart|ClaimNotReady|Unschedulable|AnchorPending"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Runs wait for something that other tasks' ends will not bring ({{ $labels.reason }}).
          description: Find them with moorage status -A, and the remedy with moorage explain.
      - alert: MoorageNamespaceStarved
        expr: max by (run_namespace) (moorage_longest_wait_seconds{reason=~"NoRoom|WaitingForTurn|WaitingForAutoscaler|Isolated|LearnedSize"}) > 1800 and on () sum(increase(moorage_placements_total[15m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A run in {{ $labels.run_namespace }} has waited for room for half an hour, while others were placed.
          description: Run moorage status in that namespace. Look for runs of higher priority, and for namespaces that hold much room.
      - alert: MoorageShortOfRoom
        expr: sum(moorage_waiting_groups{reason=~"NoRoom|WaitingForTurn|WaitingForAutoscaler|Isolated|LearnedSize"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Some run has been waiting for room throughout the last hour.
          description: Add nodes, or raise the autoscaler's limit.
      - alert: MoorageRoomIdle
        expr: sum by (resource) (moorage_idle_room) / sum by (resource) (moorage_held_room) > 0.5
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Most held {{ $labels.resource }} is kept for runs that have no pod.
          description: Runs may be waiting for approvals or custom tasks. A shorter --idle-hold frees their room sooner.
      - alert: MoorageWebhookSlow
        expr: histogram_quantile(0.99, sum by (le, webhook) (rate(moorage_webhook_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.webhook }} webhook is slow.
          description: The API server goes on without a late answer, so pods slip past or room is lost. Give the controller more CPU.
      - alert: MoorageWebhookMissed
        expr: sum(increase(moorage_missed_pods_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Task pods were created without passing Moorage's webhook.
          description: The webhook fails open, so nothing placed those pods. Run moorage doctor to see whether the API server reaches it.
      - alert: MoorageWritesFailing
        expr: sum(rate(moorage_api_write_failures_total{outcome!="stale"}[5m])) / sum(rate(moorage_api_writes_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of Moorage's writes are refused or get no answer.
          description: Run moorage doctor, and look for Warning Events on runs.
      - alert: MoorageMispredicts
        expr: sum(rate(moorage_mispredictions_total[30m])) / sum(rate(moorage_handover_seconds_count[30m])) > 0.25
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Many task pods differ from their prediction.
          description: An admission policy may be changing requests or selectors, so the room that is held has the wrong size.
      - alert: MooragePlannerErrors
        expr: sum(increase(moorage_planner_errors_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A decision failed on a bug.
          description: The leader's log has the trace under "turn failed". Please report it.
  # Leave this group out if you install no watchdog.
  - name: moorage-watchdog
    rules:
      - alert: MoorageRunsReleased
        expr: sum(increase(moorage_watchdog_releases_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: No Moorage replica led, so the watchdog released the runs in flight.
          description: They lost their held room. The watchdog's log lists what it did, and the controller's why it stopped.
      - alert: MoorageReleaseFailing
        expr: sum(increase(moorage_watchdog_releases_total{outcome="failed"}[3m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Moorage replica leads, and the watchdog cannot free all runs.
          description: Its log has the cause under "release failed" or "step failed". Run moorage release yourself.
      - alert: MoorageHasNoWatchdog
        expr: absent(moorage_watchdog_ready == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Moorage's watchdog is not running, or cannot read the Lease.
          description: If the controller goes down now, gated pods wait until someone runs moorage release. Run moorage doctor.
