# For `promtool test rules`. Each alert has a case in which it fires, and a near one in which it does not.
rule_files: [../../../../deploy/alerts.yml]
tests:
  - name: PhasegateDown fires
    interval: 1m
    input_series:
      - series: up{job="phasegate",instance="edge"}
        values: 0x90
    alert_rule_test:
      - alertname: PhasegateDown
        eval_time: 29m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, severity: critical }
            exp_annotations: { summary: "The admin port does not answer." }
  - name: PhasegateDown stays quiet
    interval: 1m
    input_series:
      - series: up{job="phasegate",instance="edge"}
        values: 1x28 0 1x60
    alert_rule_test:
      - alertname: PhasegateDown
        eval_time: 29m
        exp_alerts: []
  - name: PhasegateServerErrors fires
    interval: 1m
    input_series:
      - series: phasegate_requests_total{job="phasegate",instance="edge",served_by="self",status="5xx"}
        values: 0+60x90
      - series: phasegate_requests_total{job="phasegate",instance="edge",served_by="self",status="2xx"}
        values: 0+600x90
      - series: phasegate_requests_total{job="phasegate",instance="edge",served_by="legacy",status="5xx"}
        values: 0+1x90
    alert_rule_test:
      - alertname: PhasegateServerErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, served_by: self, severity: critical }
            exp_annotations: { summary: "Over 5% of the requests served by self get a 5xx." }
  - name: PhasegateServerErrors stays quiet
    interval: 1m
    input_series:
      - series: phasegate_requests_total{job="phasegate",instance="edge",served_by="self",status="5xx"}
        values: 0+30x90
      - series: phasegate_requests_total{job="phasegate",instance="edge",served_by="self",status="2xx"}
        values: 0+600x90
      - series: phasegate_requests_total{job="phasegate",instance="edge",served_by="legacy",status="5xx"}
        values: 0+1x90
    alert_rule_test:
      - alertname: PhasegateServerErrors
        eval_time: 30m
        exp_alerts: []
  - name: PhasegateUpstreamDown fires
    interval: 1m
    input_series:
      - series: phasegate_upstream_server_up{job="phasegate",instance="edge",upstream="@legacy",server="a"}
        values: 0x28 1 0x60
      - series: phasegate_upstream_server_up{job="phasegate",instance="edge",upstream="@legacy",server="b"}
        values: 0x90
    alert_rule_test:
      - alertname: PhasegateUpstreamDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, upstream: "@legacy", severity: critical }
            exp_annotations: { summary: "No server of the upstream @legacy is up." }
  - name: PhasegateUpstreamDown stays quiet
    interval: 1m
    input_series:
      - series: phasegate_upstream_server_up{job="phasegate",instance="edge",upstream="@legacy",server="a"}
        values: 0x90
      - series: phasegate_upstream_server_up{job="phasegate",instance="edge",upstream="@legacy",server="b"}
        values: 1x90
    alert_rule_test:
      - alertname: PhasegateUpstreamDown
        eval_time: 30m
        exp_alerts: []
  - name: PhasegateServerDown fires
    interval: 1m
    input_series:
      - series: phasegate_upstream_server_up{job="phasegate",instance="edge",upstream="app",server="a"}
        values: 0x90
    alert_rule_test:
      - alertname: PhasegateServerDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, upstream: app, server: a, severity: warning }
            exp_annotations: { summary: "The server a of app is down." }
  - name: PhasegateServerDown stays quiet
    interval: 1m
    input_series:
      - series: phasegate_upstream_server_up{job="phasegate",instance="edge",upstream="app",server="a"}
        values: 1x24 0x4 1x60
    alert_rule_test:
      - alertname: PhasegateServerDown
        eval_time: 30m
        exp_alerts: []
  - name: PhasegateUnplannedFallbacks fires
    interval: 1m
    input_series:
      - series: phasegate_fallbacks_total{job="phasegate",instance="edge",reason="panic"}
        values: 0+20x90
      - series: phasegate_fallbacks_total{job="phasegate",instance="edge",reason="mode"}
        values: 0+900x90
      - series: phasegate_requests_total{job="phasegate",instance="edge",served_by="legacy",status="2xx"}
        values: 0+1000x90
    alert_rule_test:
      - alertname: PhasegateUnplannedFallbacks
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, reason: panic, severity: warning }
            exp_annotations: { summary: "Over 1% of requests fall back for the reason panic." }
  - name: PhasegateUnplannedFallbacks stays quiet
    interval: 1m
    input_series:
      - series: phasegate_fallbacks_total{job="phasegate",instance="edge",reason="panic"}
        values: 0+5x90
      - series: phasegate_fallbacks_total{job="phasegate",instance="edge",reason="mode"}
        values: 0+900x90
      - series: phasegate_requests_total{job="phasegate",instance="edge",served_by="legacy",status="2xx"}
        values: 0+1000x90
    alert_rule_test:
      - alertname: PhasegateUnplannedFallbacks
        eval_time: 30m
        exp_alerts: []
  - name: PhasegateShadowMismatches fires
    interval: 1m
    input_series:
      - series: phasegate_shadow_total{job="phasegate",instance="edge",result="mismatch"}
        values: 0+20x90
      - series: phasegate_shadow_total{job="phasegate",instance="edge",result="match"}
        values: 0+1000x90
    alert_rule_test:
      - alertname: PhasegateShadowMismatches
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, severity: warning }
            exp_annotations: { summary: "Over 1% of shadow comparisons differ; the status page has the causes." }
  - name: PhasegateShadowMismatches stays quiet
    interval: 1m
    input_series:
      - series: phasegate_shadow_total{job="phasegate",instance="edge",result="mismatch"}
        values: 0+5x90
      - series: phasegate_shadow_total{job="phasegate",instance="edge",result="match"}
        values: 0+1000x90
    alert_rule_test:
      - alertname: PhasegateShadowMismatches
        eval_time: 30m
        exp_alerts: []
  - name: PhasegateModulePanics fires
    interval: 1m
    input_series:
      - series: phasegate_module_failures_total{job="phasegate",instance="edge",module="firewall",reason="panic"}
        values: _x25 1x60
      - series: phasegate_build_info{job="phasegate",instance="edge"}
        values: 1x90
    alert_rule_test:
      - alertname: PhasegateModulePanics
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, module: firewall, reason: panic, severity: warning }
            exp_annotations: { summary: "The module firewall panicked." }
  - name: PhasegateModulePanics stays quiet
    interval: 1m
    input_series:
      - series: phasegate_module_failures_total{job="phasegate",instance="edge",module="firewall",reason="panic"}
        values: 1x90
      - series: phasegate_build_info{job="phasegate",instance="edge"}
        values: 1x90
    alert_rule_test:
      - alertname: PhasegateModulePanics
        eval_time: 30m
        exp_alerts: []
  - name: PhasegateZoneBroken fires
    interval: 1m
    input_series:
      - series: phasegate_zones{job="phasegate",instance="edge",state="broken"}
        values: 1x90
      - series: phasegate_zones{job="phasegate",instance="edge",state="current"}
        values: 5x90
    alert_rule_test:
      - alertname: PhasegateZoneBroken
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, state: broken, severity: critical }
            exp_annotations: { summary: "A zone has no good config, and its hosts get 503." }
  - name: PhasegateZoneBroken stays quiet
    interval: 1m
    input_series:
      - series: phasegate_zones{job="phasegate",instance="edge",state="broken"}
        values: 0x90
      - series: phasegate_zones{job="phasegate",instance="edge",state="current"}
        values: 5x90
    alert_rule_test:
      - alertname: PhasegateZoneBroken
        eval_time: 30m
        exp_alerts: []
  - name: PhasegateCertificateMissing fires
    interval: 1m
    input_series:
      - series: phasegate_acme_certificates{job="phasegate",instance="edge",state="missing"}
        values: 1x90
      - series: phasegate_acme_certificates{job="phasegate",instance="edge",state="current"}
        values: 5x90
    alert_rule_test:
      - alertname: PhasegateCertificateMissing
        eval_time: 80m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, state: missing, severity: critical }
            exp_annotations: { summary: "A name has no valid certificate from ACME. The log says why." }
  - name: PhasegateCertificateMissing stays quiet
    interval: 1m
    input_series:
      - series: phasegate_acme_certificates{job="phasegate",instance="edge",state="missing"}
        values: 0x70 1x19
      - series: phasegate_acme_certificates{job="phasegate",instance="edge",state="current"}
        values: 5x90
    alert_rule_test:
      - alertname: PhasegateCertificateMissing
        eval_time: 80m
        exp_alerts: []
  - name: PhasegateCertificateNotRenewed fires
    interval: 1m
    input_series:
      - series: phasegate_acme_certificates{job="phasegate",instance="edge",state="due"}
        values: 1x90
      - series: phasegate_acme_certificates{job="phasegate",instance="edge",state="current"}
        values: 5x90
    alert_rule_test:
      - alertname: PhasegateCertificateNotRenewed
        eval_time: 80m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, state: due, severity: warning }
            exp_annotations: { summary: "A certificate is in the last third of its life, and renewing it fails." }
  - name: PhasegateCertificateNotRenewed stays quiet
    interval: 1m
    input_series:
      - series: phasegate_acme_certificates{job="phasegate",instance="edge",state="due"}
        values: 0x30 1x59
      - series: phasegate_acme_certificates{job="phasegate",instance="edge",state="current"}
        values: 5x90
    alert_rule_test:
      - alertname: PhasegateCertificateNotRenewed
        eval_time: 80m
        exp_alerts: []
  - name: PhasegateZoneNotCurrent fires
    interval: 1m
    input_series:
      - series: phasegate_zones{job="phasegate",instance="edge",state="held_back"}
        values: 1x90
    alert_rule_test:
      - alertname: PhasegateZoneNotCurrent
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, state: held_back, severity: warning }
            exp_annotations: { summary: "A zone does not run its current config: held_back." }
  - name: PhasegateZoneNotCurrent stays quiet
    interval: 1m
    input_series:
      - series: phasegate_zones{job="phasegate",instance="edge",state="held_back"}
        values: 0x24 1x60
    alert_rule_test:
      - alertname: PhasegateZoneNotCurrent
        eval_time: 30m
        exp_alerts: []
  - name: PhasegateReloadFailed fires
    interval: 1m
    input_series:
      - series: phasegate_reloads_total{job="phasegate",instance="edge",result="failed"}
        values: 0x24 1x60
      - series: phasegate_reloads_total{job="phasegate",instance="edge",result="applied"}
        values: 0+1x90
    alert_rule_test:
      - alertname: PhasegateReloadFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, result: failed, severity: warning }
            exp_annotations: { summary: "A reload failed and changed nothing." }
  - name: PhasegateReloadFailed stays quiet
    interval: 1m
    input_series:
      - series: phasegate_reloads_total{job="phasegate",instance="edge",result="failed"}
        values: 1x90
      - series: phasegate_reloads_total{job="phasegate",instance="edge",result="applied"}
        values: 0+1x90
    alert_rule_test:
      - alertname: PhasegateReloadFailed
        eval_time: 30m
        exp_alerts: []
  - name: PhasegateConnectionsShed fires
    interval: 1m
    input_series:
      - series: phasegate_connections_shed_total{job="phasegate",instance="edge"}
        values: 0+1x90
    alert_rule_test:
      - alertname: PhasegateConnectionsShed
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, severity: critical }
            exp_annotations: { summary: "Connections are closed for lack of room." }
  - name: PhasegateConnectionsShed stays quiet
    interval: 1m
    input_series:
      - series: phasegate_connections_shed_total{job="phasegate",instance="edge"}
        values: 7x90
    alert_rule_test:
      - alertname: PhasegateConnectionsShed
        eval_time: 30m
        exp_alerts: []
  - name: PhasegateDescriptorsLow fires
    interval: 1m
    input_series:
      - series: process_open_fds{job="phasegate",instance="edge"}
        values: 90x90
      - series: process_max_fds{job="phasegate",instance="edge"}
        values: 100x90
      - series: phasegate_build_info{job="phasegate",instance="edge"}
        values: 1x90
    alert_rule_test:
      - alertname: PhasegateDescriptorsLow
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, severity: warning }
            exp_annotations: { summary: "Over 80% of the file descriptors are in use." }
  - name: PhasegateDescriptorsLow stays quiet
    interval: 1m
    input_series:
      - series: process_open_fds{job="phasegate",instance="edge"}
        values: 70x90
      - series: process_max_fds{job="phasegate",instance="edge"}
        values: 100x90
      - series: phasegate_build_info{job="phasegate",instance="edge"}
        values: 1x90
    alert_rule_test:
      - alertname: PhasegateDescriptorsLow
        eval_time: 30m
        exp_alerts: []
  - name: PhasegateLogLinesDropped fires
    interval: 1m
    input_series:
      - series: phasegate_log_lines_dropped_total{job="phasegate",instance="edge",log="access"}
        values: 0+1x90
    alert_rule_test:
      - alertname: PhasegateLogLinesDropped
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, log: access, severity: warning }
            exp_annotations: { summary: "Lines of the access log are being dropped." }
  - name: PhasegateLogLinesDropped stays quiet
    interval: 1m
    input_series:
      - series: phasegate_log_lines_dropped_total{job="phasegate",instance="edge",log="access"}
        values: 7x90
    alert_rule_test:
      - alertname: PhasegateLogLinesDropped
        eval_time: 30m
        exp_alerts: []
  - name: PhasegateGenerationsPileUp fires
    interval: 1m
    input_series:
      - series: phasegate_draining_generations{job="phasegate",instance="edge"}
        values: 4x90
    alert_rule_test:
      - alertname: PhasegateGenerationsPileUp
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, severity: warning }
            exp_annotations: { summary: "More than 3 older generations still hold connections." }
  - name: PhasegateGenerationsPileUp stays quiet
    interval: 1m
    input_series:
      - series: phasegate_draining_generations{job="phasegate",instance="edge"}
        values: 3x90
    alert_rule_test:
      - alertname: PhasegateGenerationsPileUp
        eval_time: 30m
        exp_alerts: []
  - name: PhasegateEtcdUnreachable fires
    interval: 1m
    input_series:
      - series: phasegate_etcd_up{job="phasegate",instance="edge"}
        values: 1x20 0x70
      - series: phasegate_etcd_up{job="phasegate",instance="flapping"}
        values: 1x20 0 1 0 1 0 1 0 1 0 1 0
    alert_rule_test:
      - alertname: PhasegateEtcdUnreachable
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, severity: warning }
            exp_annotations: { summary: "etcd cannot be followed, so changes to zones do not arrive." }
          - exp_labels: { job: phasegate, instance: flapping, severity: warning }
            exp_annotations: { summary: "etcd cannot be followed, so changes to zones do not arrive." }
  - name: PhasegateEtcdUnreachable stays quiet
    interval: 1m
    input_series:
      - series: phasegate_etcd_up{job="phasegate",instance="edge"}
        values: 1x27 0 0 1x60
    alert_rule_test:
      - alertname: PhasegateEtcdUnreachable
        eval_time: 30m
        exp_alerts: []
  - name: PhasegateRedisUnreachable fires
    interval: 1m
    input_series:
      - series: phasegate_redis_up{job="phasegate",instance="edge"}
        values: 1x20 0x70
      - series: phasegate_redis_up{job="phasegate",instance="flapping"}
        values: 1x20 0 1 0 1 0 1 0 1 0 1 0
    alert_rule_test:
      - alertname: PhasegateRedisUnreachable
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: phasegate, instance: edge, severity: warning }
            exp_annotations: { summary: "Redis cannot be used, so each instance lets a whole rate limit pass." }
          - exp_labels: { job: phasegate, instance: flapping, severity: warning }
            exp_annotations: { summary: "Redis cannot be used, so each instance lets a whole rate limit pass." }
  - name: PhasegateRedisUnreachable stays quiet
    interval: 1m
    input_series:
      - series: phasegate_redis_up{job="phasegate",instance="edge"}
        values: 1x27 0 0 1x60
    alert_rule_test:
      - alertname: PhasegateRedisUnreachable
        eval_time: 30m
        exp_alerts: []
