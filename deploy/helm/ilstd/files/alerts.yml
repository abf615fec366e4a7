# Compose and the chart both load this file.
groups:
  - name: ilstd
    rules:
      - alert: IlstdDown
        expr: up{job="ilstd"} == 0 or absent(up{job="ilstd"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ or $labels.instance "ilstd" }} cannot be scraped.'
          action: Read its log and start it again. Writers give up after two minutes by default.

      - alert: IlstdNotServing
        expr: ilstd_serving == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gives metrics, but takes no calls."
          action: "Read its log: it is still starting or stopping, or its event loop is stuck. If it is stuck, restart it."

      # `absent` sees only the loss of every server, so this remembers which releases there were.
      - alert: IlstdReleaseMissing
        expr: >-
          group by (namespace, release) (last_over_time(up{job="ilstd"}[1d]))
          unless group by (namespace, release) (up{job="ilstd"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'No server of {{ or $labels.release "ilstd" }} is found any more.'
          action: Get its pods running again. If it was removed on purpose, silence this for a day.

      - alert: IlstdShardMissing
        expr: count by (namespace, release) (ilstd_shards) < min by (namespace, release) (ilstd_shards)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Only {{ $value }} of the shards are running.
          action: Get the missing shard running on its own volume. No other can serve its sessions.

      - alert: IlstdSessionDiverged
        expr: ilstd_sessions{state="diverged"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Diverged sessions on {{ $labels.instance }}: {{ $value }}."
          action: Find them with `ilstd sessions`. Solve each, or reset it if it uses TD, and use a smaller step.

      - alert: IlstdEstimateDoubtful
        expr: ilstd_warned_sessions{code!="little_data"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Sessions on {{ $labels.instance }} with the warning {{ $labels.code }}: {{ $value }}."
          action: Find them with `ilstd sessions`, which says what to do about each warning.

      - alert: IlstdSessionUnopened
        expr: ilstd_sessions{state="unopened"} > 0
        labels: {severity: critical}
        annotations:
          summary: "Unopened sessions on {{ $labels.instance }}: {{ $value }}."
          action: The log gives the cause. Restart the server; failing that, delete the session and restore a backup.

      - alert: IlstdSessionBehind
        expr: max_over_time(ilstd_lag_seconds[1m]) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A session on {{ $labels.instance }} is {{ $value | humanizeDuration }} behind its input."
          action: Find it with `ilstd sessions`. If the server's cores are busy, add shards; otherwise give the session a lower lam, fewer features or fewer signals.

      - alert: IlstdCheckpointStale
        expr: ilstd_checkpoint_age_seconds > 2 * ilstd_checkpoint_interval_seconds + 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a change that has waited {{ $value | humanizeDuration }} for a checkpoint."
          action: Look in the log for a full or slow disk. Nothing is lost, but the journal and the time to restart grow.

      - alert: IlstdBackupStale
        expr: ilstd_backup_age_seconds > 2 * ilstd_backup_interval_seconds + 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The last good backup of {{ $labels.instance }} is {{ $value | humanizeDuration }} old."
          action: Look in the log for the cause, such as a store that is full or away, or keys that have expired. Ingest is not affected.

      - alert: IlstdRenewalFailing
        expr: ilstd_renewal_failing > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused a new token or certificate file, and uses the old one."
          action: The log gives the cause. Put sound files in place before the old certificate expires or the server restarts.

      - alert: IlstdProxyCertificateStale
        expr: >-
          haproxy_process_start_time_seconds{job="ilstd-proxy"} < on (namespace, release) group_left ()
          max by (namespace, release) (ilstd_certificate_issued_time_seconds)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The proxy {{ $labels.instance }} has not taken up the shards' new certificate.
          action: Its log says which file it refuses. Put sound files in place before the old certificate expires.

      - alert: IlstdProxyLostShard
        expr: haproxy_backend_active_servers{job="ilstd-proxy"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The proxy {{ $labels.instance }} cannot use {{ $labels.proxy }}.
          action: If the shard is running, read the proxy's log. The certificate may have expired, or may not match ca.crt.

      - alert: IlstdJournalFailing
        expr: increase(ilstd_journal_failures_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its journal, and refuses changes."
          action: Free or add disk space, then open the refused writers again. What was acknowledged is safe.

      - alert: IlstdDiskNearlyFull
        expr: ilstd_disk_free_bytes / ilstd_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk left."
          action: Grow the volume, delete sessions, or lower --checkpoint-bytes.

      - alert: IlstdMemoryNearLimit
        expr: ilstd_active_memory_bytes / ilstd_memory_limit_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Active sessions on {{ $labels.instance }} need {{ $value | humanizePercentage }} of --max-memory.
          action: Add memory or shards, or delete sessions. Past the limit, sessions take turns in memory and fall behind.

      - alert: IlstdSessionMemoryNearLimit
        expr: ilstd_largest_session_memory_bytes / ilstd_session_memory_limit_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A session on {{ $labels.instance }} holds {{ $value | humanizePercentage }} of --max-session-memory.
          action: Raise the limit, or give the session fewer features, a lower lam or a higher trace_cutoff.

      - alert: IlstdLimitRefusing
        expr: increase(ilstd_refusals_total{cause="limit_exceeded"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses calls that pass a limit."
          action: The log names the limit. Raise it or fix the client, then open the refused writers again.

      - alert: IlstdStepsSlow
        expr: histogram_quantile(0.99, rate(ilstd_step_duration_seconds_bucket[5m])) > 0.001
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the steps on {{ $labels.instance }} take more than 1 ms.
          action: Check that it has CPU to spare. Then look for a session with many entries, long traces, many updates or LSTD.

      - alert: IlstdMoveUnfinished
        expr: ilstd_moving > 0 or ilstd_misplaced_sessions > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is part of a move that has not finished."
          action: Run `ilstd reshard`, or read the log of its Job. Until then the sessions concerned are unavailable.
