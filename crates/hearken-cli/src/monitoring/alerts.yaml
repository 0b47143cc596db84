# Prometheus rules for every operator that is built on Hearken. `manifests --only alerts` and the
# chart narrow them to one installation. docs/health.md says what to do about each alert.
groups:
  - name: hearken
    rules:
      # A replica that is down or blocked serves no metric, so no other rule can fire for it.
      # A Pod that is gone leaves no `up` either, so the second part looks for an operator that has
      # vanished. It is remembered for a day. The third part is for when none has been seen at all.
      - alert: HearkenDown
        expr: |
          (up == 0 and on (job, instance) last_over_time(hearken_ready[1d]))
            or (group by (job, namespace) (last_over_time(hearken_ready[1d])) unless on (job, namespace) hearken_ready)
            or absent_over_time(hearken_ready[1d])
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: >-
            {{ if $labels.instance }}{{ $labels.job }} on {{ $labels.instance }} does not answer scrapes
            {{- else if $labels.job }}{{ $labels.job }} has no replica that answers scrapes
            {{- else }}No operator answers scrapes{{ end }}

      - alert: HearkenNotReady
        expr: hearken_checks_failing > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} fails its {{ $labels.check }} check; /readyz says why"

      - alert: HearkenWatchStale
        expr: hearken_watch_staleness_seconds > 3 * hearken_watch_bound_seconds
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} last heard of {{ $labels.kind }} {{ $value | humanizeDuration }} ago"

      - alert: HearkenWatchStalling
        expr: increase(hearken_watch_stalls_total[30m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "The watch of {{ $labels.kind }} in {{ $labels.job }} keeps falling silent"

      - alert: HearkenWatchRelisting
        expr: increase(hearken_watch_relists_total[30m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} keeps listing {{ $labels.kind }} again"

      - alert: HearkenChangesMissed
        expr: increase(hearken_watch_audit_repairs_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "An audit in {{ $labels.job }} found changes to {{ $labels.kind }} that the watch had not delivered"

      - alert: HearkenStorageRolledBack
        expr: increase(hearken_watch_rollbacks_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} saw {{ $labels.kind }} go back in time, so handlers may repeat"

      - alert: HearkenLoginFailing
        expr: increase(hearken_login_failures_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} gets no credentials from {{ $labels.source }}"

      - alert: HearkenTaskRestarting
        expr: increase(hearken_task_restarts_total[30m]) > 2
        labels: { severity: warning }
        annotations:
          summary: "The task {{ $labels.task }} of {{ $labels.job }} keeps failing"

      - alert: HearkenQueueSlow
        expr: hearken_queue_age_seconds > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.class }} work in {{ $labels.job }} has waited {{ $value | humanizeDuration }}"

      # Backoff reaches 5 minutes, so the window is longer than that.
      - alert: HearkenHandlerFailing
        expr: |
          sum without (outcome) (rate(hearken_handler_calls_total{outcome="retry"}[15m]))
            / sum without (outcome) (rate(hearken_handler_calls_total[15m])) > 0.25
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls of {{ $labels.handler }} in {{ $labels.job }} fail"

      - alert: HearkenHandlerGaveUp
        expr: hearken_object_states{state="gave_up"} > 0
        labels: { severity: warning }
        annotations:
          summary: "A handler in {{ $labels.job }} has given up on {{ $value }} objects of {{ $labels.kind }}"

      # An object may move between these states, which must not start the 15 minutes anew.
      - alert: HearkenObjectsFailing
        expr: sum without (state) (hearken_object_states{state=~"failing|write_failing|slowed|unwatched|blocked"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} objects of {{ $labels.kind }} in {{ $labels.job }} are in trouble; their Events say why"

      # A restart or a failover does not end a pause, so it must not start the hour anew.
      - alert: HearkenPaused
        expr: max by (job, namespace) (max_over_time(hearken_paused[5m])) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} is paused, and does nothing until its command resume"

      - alert: HearkenObjectsPaused
        expr: |
          sum by (job, namespace, kind) (hearken_object_states{state="paused"}) > 0
            unless on (job, namespace) hearken_paused == 1
        for: 1d
        labels: { severity: info }
        annotations:
          summary: "{{ $value }} objects of {{ $labels.kind }} in {{ $labels.job }} are paused"

      - alert: HearkenObjectsParked
        expr: hearken_objects_parked > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} cannot read {{ $value }} objects; their Events say why"

      - alert: HearkenOwnershipFlapping
        expr: changes(hearken_shard_transitions_total[30m]) > 10
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} keeps gaining and losing shards"

      - alert: HearkenWebhookCertificateExpiring
        expr: hearken_webhook_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The webhook certificate of {{ $labels.job }} expires in {{ $value | humanizeDuration }}"
