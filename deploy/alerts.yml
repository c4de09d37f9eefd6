# Prometheus alert rules for Phasegate. PhasegateDown expects the scrape job to be called "phasegate".
groups:
  - name: phasegate
    rules:
      - alert: PhasegateDown
        expr: up{job="phasegate"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The admin port does not answer."

      # Both sides are watched, since a legacy proxy that is down gives 502 too. A stray error in a quiet hour
      # is no outage.
      - alert: PhasegateServerErrors
        expr: |
          sum by (job, instance, served_by) (rate(phasegate_requests_total{status="5xx"}[5m])) > 0.05
          and
          sum by (job, instance, served_by) (rate(phasegate_requests_total{status="5xx"}[5m]))
            / sum by (job, instance, served_by) (rate(phasegate_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 5% of the requests served by {{ $labels.served_by }} get a 5xx."

      # An ejected server is let back in to be tried, so a dead one is not at 0 in every scrape.
      - alert: PhasegateUpstreamDown
        expr: max by (job, instance, upstream) (avg_over_time(phasegate_upstream_server_up[3m])) < 0.5
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No server of the upstream {{ $labels.upstream }} is up."

      - alert: PhasegateServerDown
        expr: avg_over_time(phasegate_upstream_server_up[5m]) < 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The server {{ $labels.server }} of {{ $labels.upstream }} is down."

      # The other reasons are ones that an operator chose.
      - alert: PhasegateUnplannedFallbacks
        expr: |
          sum by (job, instance, reason) (rate(phasegate_fallbacks_total{reason=~"panic|unknown_config|odd_request"}[5m]))
            / ignoring (reason) group_left ()
          sum by (job, instance) (rate(phasegate_requests_total[5m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of requests fall back for the reason {{ $labels.reason }}."

      - alert: PhasegateShadowMismatches
        expr: |
          sum by (job, instance) (rate(phasegate_shadow_total{result="mismatch"}[5m]))
            / sum by (job, instance) (rate(phasegate_shadow_total[5m])) > 0.01
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of shadow comparisons differ; the status page has the causes."

      # The series appears with the first panic, which increase() alone does not see.
      - alert: PhasegateModulePanics
        expr: |
          increase(phasegate_module_failures_total{reason="panic"}[10m]) > 0
          or (
            phasegate_module_failures_total{reason="panic"}
            unless phasegate_module_failures_total offset 10m
            and on (job, instance) phasegate_build_info offset 10m
          )
        labels: { severity: warning }
        annotations:
          summary: "The module {{ $labels.module }} panicked."

      - alert: PhasegateZoneBroken
        expr: phasegate_zones{state="broken"} > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A zone has no good config, and its hosts get 503."

      - alert: PhasegateZoneNotCurrent
        expr: phasegate_zones{state=~"held_back|unknown_config"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A zone does not run its current config: {{ $labels.state }}."

      - alert: PhasegateReloadFailed
        expr: increase(phasegate_reloads_total{result="failed"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A reload failed and changed nothing."

      - alert: PhasegateConnectionsShed
        expr: rate(phasegate_connections_shed_total[5m]) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Connections are closed for lack of room."

      - alert: PhasegateCertificateMissing
        expr: phasegate_acme_certificates{state="missing"} > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "A name has no valid certificate from ACME. The log says why."

      - alert: PhasegateCertificateNotRenewed
        expr: phasegate_acme_certificates{state="due"} > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "A certificate is in the last third of its life, and renewing it fails."

      # Requests are served without either, so nothing else shows the outage. The mean also catches a connection
      # that keeps breaking.
      - alert: PhasegateEtcdUnreachable
        expr: avg_over_time(phasegate_etcd_up[2m]) < 0.75
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "etcd cannot be followed, so changes to zones do not arrive."

      - alert: PhasegateRedisUnreachable
        expr: avg_over_time(phasegate_redis_up[2m]) < 0.75
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Redis cannot be used, so each instance lets a whole rate limit pass."

      # Other exporters have these two metrics too.
      - alert: PhasegateDescriptorsLow
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) phasegate_build_info
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 80% of the file descriptors are in use."

      - alert: PhasegateLogLinesDropped
        expr: rate(phasegate_log_lines_dropped_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Lines of the {{ $labels.log }} log are being dropped."

      # One or two may hold long-lived connections for days.
      - alert: PhasegateGenerationsPileUp
        expr: phasegate_draining_generations > 3
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "More than 3 older generations still hold connections."
