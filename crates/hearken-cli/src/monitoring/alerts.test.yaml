# For `promtool test rules`, which `cargo xtask test chart` runs.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: one of two replicas stops answering
    interval: 1m
    input_series:
      - { series: 'up{job="widgets", instance="a"}', values: 1x20 }
      - { series: 'hearken_ready{job="widgets", instance="a"}', values: 1x20 }
      - { series: 'up{job="widgets", instance="b"}', values: 1x4 0x15 }
      - { series: 'hearken_ready{job="widgets", instance="b"}', values: 1x4 stale }
      - { series: 'up{job="not-hearken", instance="c"}', values: 0x20 }
    alert_rule_test:
      - eval_time: 11m
        alertname: HearkenDown
        exp_alerts:
          - exp_labels: { severity: critical, job: widgets, instance: b }
            exp_annotations: { summary: widgets on b does not answer scrapes }

  - name: every Pod of one installation is gone, while another of the same job runs
    interval: 1m
    input_series:
      - { series: 'up{job="widgets", namespace="shop", instance="a"}', values: 1x4 stale }
      - { series: 'hearken_ready{job="widgets", namespace="shop", instance="a"}', values: 1x4 stale }
      - { series: 'up{job="widgets", namespace="lab", instance="b"}', values: 1x20 }
      - { series: 'hearken_ready{job="widgets", namespace="lab", instance="b"}', values: 1x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: HearkenDown, exp_alerts: [] }
      - eval_time: 11m
        alertname: HearkenDown
        exp_alerts:
          - exp_labels: { severity: critical, job: widgets, namespace: shop }
            exp_annotations: { summary: widgets has no replica that answers scrapes }

  - name: no Pod has ever started
    interval: 1m
    input_series:
      - { series: 'up{job="not-hearken", instance="c"}', values: 1x20 }
    alert_rule_test:
      - eval_time: 6m
        alertname: HearkenDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No operator answers scrapes }

  - name: a rollout replaces the only Pod
    interval: 1m
    input_series:
      - { series: 'up{job="widgets", instance="a"}', values: 1x4 stale }
      - { series: 'hearken_ready{job="widgets", instance="a"}', values: 1x4 stale }
      - { series: 'up{job="widgets", instance="b"}', values: _x7 1x20 }
      - { series: 'hearken_ready{job="widgets", instance="b"}', values: _x7 1x20 }
    alert_rule_test:
      - { eval_time: 6m, alertname: HearkenDown, exp_alerts: [] }
      - { eval_time: 15m, alertname: HearkenDown, exp_alerts: [] }

  - name: a pause outlasts the only Pod, and ends
    interval: 1m
    input_series:
      - { series: 'hearken_paused{job="widgets", instance="a"}', values: 0x9 1x29 stale }
      - { series: 'hearken_paused{job="widgets", instance="b"}', values: _x42 1x37 0x20 }
    alert_rule_test:
      - { eval_time: 69m, alertname: HearkenPaused, exp_alerts: [] }
      - eval_time: 71m
        alertname: HearkenPaused
        exp_alerts:
          - exp_labels: { severity: warning, job: widgets }
            exp_annotations: { summary: "widgets is paused, and does nothing until its command resume" }
      - { eval_time: 86m, alertname: HearkenPaused, exp_alerts: [] }

  - name: objects stay paused through a failover, and those of a paused operator add no alert
    interval: 1m
    input_series:
      - { series: 'hearken_object_states{job="widgets", instance="a", kind="w", state="paused"}', values: 2x599 0x900 }
      - { series: 'hearken_object_states{job="widgets", instance="b", kind="w", state="paused"}', values: 0x599 2x900 }
      - { series: 'hearken_paused{job="widgets", instance="b"}', values: 0x1500 }
      - { series: 'hearken_object_states{job="gadgets", instance="c", kind="g", state="paused"}', values: 7x1500 }
      - { series: 'hearken_paused{job="gadgets", instance="c"}', values: 1x1500 }
    alert_rule_test:
      - { eval_time: 23h, alertname: HearkenObjectsPaused, exp_alerts: [] }
      - eval_time: 24h5m
        alertname: HearkenObjectsPaused
        exp_alerts:
          - exp_labels: { severity: info, job: widgets, kind: w }
            exp_annotations: { summary: 2 objects of w in widgets are paused }
