# For `promtool test rules`. Samples are a minute apart. A check with no exp_alerts expects none.
rule_files: [../../deploy/helm/ilstd/files/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a server stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="ilstd", instance="a"}', values: 1x4 0x9}
      - {series: 'up{job="other", instance="b"}', values: 0x14}
    alert_rule_test:
      - {alertname: IlstdDown, eval_time: 5m}
      - alertname: IlstdDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: a, job: ilstd, severity: critical}
            exp_annotations:
              summary: "a cannot be scraped."
              action: Read its log and start it again. Writers give up after two minutes by default.

  - name: no server is found at all
    interval: 1m
    input_series:
      - {series: 'up{job="other", instance="b"}', values: 1x9}
    alert_rule_test:
      - {alertname: IlstdDown, eval_time: 0m}
      - alertname: IlstdDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: ilstd, severity: critical}
            exp_annotations:
              summary: "ilstd cannot be scraped."
              action: Read its log and start it again. Writers give up after two minutes by default.

  - name: one of two releases goes away, and the other has a pod replaced
    interval: 1m
    input_series:
      - {series: 'up{job="ilstd", namespace="lab", release="lost", instance="a"}', values: 1x4 stale}
      - {series: 'up{job="ilstd", namespace="lab", release="kept", instance="b"}', values: 1x4 stale}
      - {series: 'up{job="ilstd", namespace="lab", release="kept", instance="c"}', values: _x6 1x60}
    alert_rule_test:
      - {alertname: IlstdReleaseMissing, eval_time: 6m}
      - {alertname: IlstdDown, eval_time: 60m}
      - alertname: IlstdReleaseMissing
        eval_time: 60m
        exp_alerts:
          - exp_labels: {namespace: lab, release: lost, severity: critical}
            exp_annotations:
              summary: No server of lost is found any more.
              action: Get its pods running again. If it was removed on purpose, silence this for a day.

  - name: one of three shards goes away
    interval: 1m
    input_series:
      - {series: 'ilstd_shards{release="r", instance="a"}', values: 3x14}
      - {series: 'ilstd_shards{release="r", instance="b"}', values: 3x14}
      - {series: 'ilstd_shards{release="r", instance="c"}', values: 3x4 stale}
      - {series: 'ilstd_shards{release="other", instance="d"}', values: 1x14}
    alert_rule_test:
      - {alertname: IlstdShardMissing, eval_time: 6m}
      - alertname: IlstdShardMissing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {release: r, severity: critical}
            exp_annotations:
              summary: "Only 2 of the shards are running."
              action: Get the missing shard running on its own volume. No other can serve its sessions.

  - name: two sessions diverge
    interval: 1m
    input_series:
      - {series: 'ilstd_sessions{instance="a", state="diverged"}', values: 0x4 2x9}
      - {series: 'ilstd_sessions{instance="a", state="paused"}', values: 1x14}
    alert_rule_test:
      - {alertname: IlstdSessionDiverged, eval_time: 5m}
      - alertname: IlstdSessionDiverged
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: a, state: diverged, severity: warning}
            exp_annotations:
              summary: "Diverged sessions on a: 2."
              action: Find them with `ilstd sessions`. Solve each, or reset it if it uses TD, and use a smaller step.

  - name: one session drifts, and others are only new
    interval: 1m
    input_series:
      - {series: 'ilstd_warned_sessions{instance="a", code="drifting"}', values: 1x19}
      - {series: 'ilstd_warned_sessions{instance="a", code="little_data"}', values: 3x19}
    alert_rule_test:
      - {alertname: IlstdEstimateDoubtful, eval_time: 14m}
      - alertname: IlstdEstimateDoubtful
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: a, code: drifting, severity: warning}
            exp_annotations:
              summary: "Sessions on a with the warning drifting: 1."
              action: Find them with `ilstd sessions`, which says what to do about each warning.

  - name: a session does not open
    interval: 1m
    input_series:
      - {series: 'ilstd_sessions{instance="a", state="unopened"}', values: 0x4 1x9}
    alert_rule_test:
      - {alertname: IlstdSessionUnopened, eval_time: 4m}
      - alertname: IlstdSessionUnopened
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: a, state: unopened, severity: critical}
            exp_annotations:
              summary: "Unopened sessions on a: 1."
              action: The log gives the cause. Restart the server; failing that, delete the session and restore a backup.

  - name: checkpoints stop, while b only has a long interval
    interval: 1m
    input_series:
      - {series: 'ilstd_checkpoint_age_seconds{instance="a"}', values: 0+60x14}
      - {series: 'ilstd_checkpoint_interval_seconds{instance="a"}', values: 60x14}
      - {series: 'ilstd_checkpoint_age_seconds{instance="b"}', values: 0+60x14}
      - {series: 'ilstd_checkpoint_interval_seconds{instance="b"}', values: 3600x14}
    alert_rule_test:
      - {alertname: IlstdCheckpointStale, eval_time: 9m}
      - alertname: IlstdCheckpointStale
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "a has a change that has waited 10m 0s for a checkpoint."
              action: Look in the log for a full or slow disk. Nothing is lost, but the journal and the time to restart grow.

  - name: backups stop, while b has a long interval and c takes none
    interval: 1m
    input_series:
      - {series: 'ilstd_backup_age_seconds{instance="a"}', values: 0+60x24}
      - {series: 'ilstd_backup_interval_seconds{instance="a"}', values: 300x24}
      - {series: 'ilstd_backup_age_seconds{instance="b"}', values: 0+60x24}
      - {series: 'ilstd_backup_interval_seconds{instance="b"}', values: 3600x24}
      - {series: 'ilstd_backup_age_seconds{instance="c"}', values: 0x24}
      - {series: 'ilstd_backup_interval_seconds{instance="c"}', values: 0x24}
    alert_rule_test:
      - {alertname: IlstdBackupStale, eval_time: 17m}
      - alertname: IlstdBackupStale
        eval_time: 18m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "The last good backup of a is 18m 0s old."
              action: Look in the log for the cause, such as a store that is full or away, or keys that have expired. Ingest is not affected.

  - name: a renewal is refused, and on b is soon mended
    interval: 1m
    input_series:
      - {series: 'ilstd_renewal_failing{instance="a"}', values: 0 1x9}
      - {series: 'ilstd_renewal_failing{instance="b"}', values: 0 1 1 0x7}
    alert_rule_test:
      - {alertname: IlstdRenewalFailing, eval_time: 5m}
      - alertname: IlstdRenewalFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "a has refused a new token or certificate file, and uses the old one."
              action: The log gives the cause. Put sound files in place before the old certificate expires or the server restarts.

  - name: a certificate is renewed, and the proxy b reloads
    interval: 1m
    input_series:
      - {series: 'ilstd_certificate_issued_time_seconds{release="r"}', values: 0 60x19}
      - {series: 'haproxy_process_start_time_seconds{job="ilstd-proxy", release="r", instance="a"}', values: 10x20}
      - {series: 'haproxy_process_start_time_seconds{job="ilstd-proxy", release="r", instance="b"}', values: 10 10 100x18}
    alert_rule_test:
      - {alertname: IlstdProxyCertificateStale, eval_time: 10m}
      - alertname: IlstdProxyCertificateStale
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: ilstd-proxy, release: r, instance: a, severity: warning}
            exp_annotations:
              summary: The proxy a has not taken up the shards' new certificate.
              action: Its log says which file it refuses. Put sound files in place before the old certificate expires.

  - name: a proxy stops trusting a shard
    interval: 1m
    input_series:
      - {series: 'haproxy_backend_active_servers{job="ilstd-proxy", instance="a", proxy="shard-0"}', values: 1 0x9}
    alert_rule_test:
      - {alertname: IlstdProxyLostShard, eval_time: 5m}
      - alertname: IlstdProxyLostShard
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: ilstd-proxy, instance: a, proxy: shard-0, severity: critical}
            exp_annotations:
              summary: The proxy a cannot use shard-0.
              action: If the shard is running, read the proxy's log. The certificate may have expired, or may not match ca.crt.

  - name: the journal fails once
    interval: 1m
    input_series:
      - {series: 'ilstd_journal_failures_total{instance="a"}', values: 0x4 1x14}
    alert_rule_test:
      - {alertname: IlstdJournalFailing, eval_time: 15m}
      - alertname: IlstdJournalFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "a cannot write its journal, and refuses changes."
              action: Free or add disk space, then open the refused writers again. What was acknowledged is safe.

  - name: the disk fills
    interval: 1m
    input_series:
      - {series: 'ilstd_disk_free_bytes{instance="a"}', values: 11x9 5x9}
      - {series: 'ilstd_disk_size_bytes{instance="a"}', values: 100x19}
    alert_rule_test:
      - {alertname: IlstdDiskNearlyFull, eval_time: 14m}
      - alertname: IlstdDiskNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "a has 5% of its disk left."
              action: Grow the volume, delete sessions, or lower --checkpoint-bytes.

  - name: a server starts quickly once, and later hangs
    interval: 1m
    input_series:
      - {series: 'ilstd_serving{instance="a"}', values: 0x1 1x2 0x9}
    alert_rule_test:
      - {alertname: IlstdNotServing, eval_time: 2m}
      - {alertname: IlstdNotServing, eval_time: 6m}
      - alertname: IlstdNotServing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "a gives metrics, but takes no calls."
              action: "Read its log: it is still starting or stopping, or its event loop is stuck. If it is stuck, restart it."

  - name: a session pauses once, and later stays behind
    interval: 1m
    input_series:
      - {series: 'ilstd_lag_seconds{instance="a"}', values: 0 30 0x7 45x9}
    alert_rule_test:
      - {alertname: IlstdSessionBehind, eval_time: 7m}
      - {alertname: IlstdSessionBehind, eval_time: 14m}
      - alertname: IlstdSessionBehind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "A session on a is 45s behind its input."
              action: Find it with `ilstd sessions`. If the server's cores are busy, add shards; otherwise give the session a lower lam, fewer features or fewer signals.

  - name: sessions near the server's limit
    interval: 1m
    input_series:
      - {series: 'ilstd_active_memory_bytes{instance="a"}', values: 79x9 90x9}
      - {series: 'ilstd_memory_limit_bytes{instance="a"}', values: 100x19}
    alert_rule_test:
      - {alertname: IlstdMemoryNearLimit, eval_time: 14m}
      - alertname: IlstdMemoryNearLimit
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "Active sessions on a need 90% of --max-memory."
              action: Add memory or shards, or delete sessions. Past the limit, sessions take turns in memory and fall behind.

  - name: a session nears its own limit
    interval: 1m
    input_series:
      - {series: 'ilstd_largest_session_memory_bytes{instance="a"}', values: 79x9 90x9}
      - {series: 'ilstd_session_memory_limit_bytes{instance="a"}', values: 100x19}
    alert_rule_test:
      - {alertname: IlstdSessionMemoryNearLimit, eval_time: 14m}
      - alertname: IlstdSessionMemoryNearLimit
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "A session on a holds 90% of --max-session-memory."
              action: Raise the limit, or give the session fewer features, a lower lam or a higher trace_cutoff.

  - name: a limit refuses a call, among everyday refusals
    interval: 1m
    input_series:
      - {series: 'ilstd_refusals_total{instance="a", cause="limit_exceeded"}', values: 0x4 1x9}
      - {series: 'ilstd_refusals_total{instance="a", cause="not_found"}', values: 0+5x14}
    alert_rule_test:
      - {alertname: IlstdLimitRefusing, eval_time: 4m}
      - alertname: IlstdLimitRefusing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, cause: limit_exceeded, severity: warning}
            exp_annotations:
              summary: "a refuses calls that pass a limit."
              action: The log names the limit. Raise it or fix the client, then open the refused writers again.

  - name: 2% of a's steps are slow, and 0.5% of b's
    interval: 1m
    input_series:
      - {series: 'ilstd_step_duration_seconds_bucket{instance="a", le="0.001"}', values: 0+980x19}
      - {series: 'ilstd_step_duration_seconds_bucket{instance="a", le="0.0068"}', values: 0+1000x19}
      - {series: 'ilstd_step_duration_seconds_bucket{instance="a", le="+Inf"}', values: 0+1000x19}
      - {series: 'ilstd_step_duration_seconds_bucket{instance="b", le="0.001"}', values: 0+995x19}
      - {series: 'ilstd_step_duration_seconds_bucket{instance="b", le="0.0068"}', values: 0+1000x19}
      - {series: 'ilstd_step_duration_seconds_bucket{instance="b", le="+Inf"}', values: 0+1000x19}
    alert_rule_test:
      - {alertname: IlstdStepsSlow, eval_time: 9m}
      - alertname: IlstdStepsSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "Over 1% of the steps on a take more than 1 ms."
              action: Check that it has CPU to spare. Then look for a session with many entries, long traces, many updates or LSTD.

  - name: a waits for a move, which b has finished
    interval: 1m
    input_series:
      - {series: 'ilstd_moving{instance="a"}', values: 1x19}
      - {series: 'ilstd_moving{instance="b"}', values: 1x9 0x9}
    alert_rule_test:
      - {alertname: IlstdMoveUnfinished, eval_time: 14m}
      - alertname: IlstdMoveUnfinished
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "a is part of a move that has not finished."
              action: Run `ilstd reshard`, or read the log of its Job. Until then the sessions concerned are unavailable.

  - name: the count was changed without a move
    interval: 1m
    input_series:
      - {series: 'ilstd_moving{instance="a"}', values: 0x19}
      - {series: 'ilstd_misplaced_sessions{instance="a"}', values: 4x19}
    alert_rule_test:
      - {alertname: IlstdMoveUnfinished, eval_time: 14m}
      - alertname: IlstdMoveUnfinished
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "a is part of a move that has not finished."
              action: Run `ilstd reshard`, or read the log of its Job. Until then the sessions concerned are unavailable.
