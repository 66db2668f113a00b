# Prometheus alert rules. Name this file under `rule_files`, and scrape the admin listener.
groups:
  - name: sluicegate
    rules:
      - record: sluicegate:upstream_failures:rate2m
        expr: |
          sum by (job, upstream) (rate(sluicegate_upstream_responses_total{class="5xx"}[2m]))
          + sum by (job, upstream) (rate(sluicegate_upstream_errors_total[2m]))
      - record: sluicegate:upstream_requests:rate2m
        expr: |
          sum by (job, upstream) (rate(sluicegate_upstream_responses_total[2m]))
          + sum by (job, upstream) (rate(sluicegate_upstream_errors_total[2m]))

      # Longer than a start or a drain takes.
      - alert: SluicegateNotReady
        expr: sluicegate_ready == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot serve"
          description: "Its /readyz says why. Restart it if it is stuck."

      # A steady flood is the limits at work, so this compares with the hour before.
      - alert: SluicegateRefusalSpike
        expr: |
          sum by (job, limit) (rate(sluicegate_limit_refused_total[5m])) > 1
          unless
          sum by (job, limit) (rate(sluicegate_limit_refused_total[5m]))
            <= 5 * sum by (job, limit) (rate(sluicegate_limit_refused_total[1h] offset 15m))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The limit {{ $labels.limit }} refuses five times as much as usual"
          description: "Its heaviest keys, at /api/v1/limits, tell a flood from a limit that is too low."

      # The same for the shield, bans, address rules and credentials. Scanners' 404s are left out.
      - alert: SluicegateTurningAwaySpike
        expr: |
          sum by (job, cause) (rate(sluicegate_refusals_total{cause!~"limit|no_route"}[5m])) > 1
          unless
          sum by (job, cause) (rate(sluicegate_refusals_total[5m]))
            <= 5 * sum by (job, cause) (rate(sluicegate_refusals_total[1h] offset 15m))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Five times as many as usual are refused for {{ $labels.cause }}"
          description: "The dashboard and /api/v1/refusals say who they are."

      - alert: SluicegateSurge
        expr: sluicegate_upstream_surge == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "A surge overloads the upstream {{ $labels.upstream }} on {{ $labels.instance }}"
          description: "The dashboard and /api/v1/surges say what it looks like, and give a rule for it."

      # One burst is over before it has lasted this long.
      - alert: SluicegateShedding
        expr: rate(sluicegate_upstream_shed_total[2m]) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "The upstream {{ $labels.upstream }} is full, and {{ $labels.instance }} sheds requests"
          description: "/api/v1/surges says whether a surge is the cause. If none is, the upstream needs more capacity."

      - alert: SluicegateOutOfRoom
        expr: rate(sluicegate_refusals_total{cause=~"max_connections|max_waiting|upstream_share"}[2m]) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} sheds clients at {{ $labels.cause }}"
          description: "Unless an upstream hangs, raise that setting or add gateways. The log says which to raise."

      # More than a twentieth, and more than one in ten seconds or else over half.
      - alert: SluicegateUpstreamFailing
        expr: |
          sluicegate:upstream_failures:rate2m / sluicegate:upstream_requests:rate2m > 0.05
          and
          (sluicegate:upstream_failures:rate2m > 0.1
            or sluicegate:upstream_failures:rate2m / sluicegate:upstream_requests:rate2m > 0.5)
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to the upstream {{ $labels.upstream }} fail"
          description: "They get a 5xx status from it, or no response."

      # One that hangs gives no errors if its clients leave before their requests time out.
      - alert: SluicegateUpstreamNotAnswering
        expr: max without (state) (sluicegate_upstream_health{state="stalled"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Requests from {{ $labels.instance }} wait in vain for the upstream {{ $labels.upstream }}"
          description: "It answers none, and they keep timing out or losing their clients."

      # No client need have been failed yet.
      - alert: SluicegateUpstreamFallingBehind
        expr: max without (state) (sluicegate_upstream_health{state="piling_up"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Requests from {{ $labels.instance }} pile up at the upstream {{ $labels.upstream }}"
          description: "Far more wait for it than usual. Some of its requests may hang."

      - alert: SluicegateUpstreamServerDown
        expr: sluicegate_upstream_server_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot use {{ $labels.server }} of the upstream {{ $labels.upstream }}"
          description: "It fails its health check, or the last request to it failed. The gateway's log has the cause."

      - alert: SluicegateReloadFailed
        expr: sluicegate_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has turned down its configuration"
          description: "It serves with the earlier one, and would not start again. Its log and `sluicegate check` name the mistake."

      - alert: SluicegateRedisAway
        expr: sluicegate_redis_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis"
          description: "Limits are not shared, and `on_failure` decides. The gateway's log has the cause."

      - alert: SluicegateEvictingLiveKeys
        expr: rate(sluicegate_limit_evictions_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The table of the limit {{ $labels.limit }} is full on {{ $labels.instance }}"
          description: "Each key that it drops gets a fresh allowance. Raise `max_keys`."

      - alert: SluicegateDroppingLogLines
        expr: |
          rate(sluicegate_main_log_dropped_lines_total[5m]) > 0
          or
          rate(sluicegate_access_log_dropped_lines_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} drops log lines"
          description: "It goes on serving. Look for a full disk, or a reader of its logs that is slow or gone."

      # The delay also rises while a write hangs.
      - alert: SluicegateUsageNotWritten
        expr: |
          sluicegate_usage_write_delay_seconds > 30
          or
          rate(sluicegate_usage_write_failures_total[2m]) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot write its usage ledger"
          description: "It goes on serving, and counts wait in memory. Make room on its disk before you restart it."

      - alert: SluicegateUsageIncomplete
        expr: |
          sluicegate_usage_send_delay_seconds > 30
          or
          sluicegate_usage_missing_gateways > 0
          or
          rate(sluicegate_usage_overflow_total[1h]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Usage reports from {{ $labels.instance }} are partial"
          description: "Its counts are not sent to Redis, another gateway's are missing, or its table is full. `missing` in /api/v1/usage says which."

      - alert: SluicegateCertificateExpiring
        expr: sluicegate_certificate_expiry_timestamp_seconds - time() < 14 * 24 * 3600
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The certificate in {{ $labels.file }} on {{ $labels.instance }} ends within 14 days"
          description: "Replace the file. The gateway takes it up within seconds, without a reload."

      - alert: SluicegateAcmeFailing
        expr: sluicegate_acme_failures > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Orders of a certificate for {{ $labels.host }} keep failing on {{ $labels.instance }}"
          description: "The gateway's log and `certificates` in /api/v1/status give the CA's reason."

      # Half the time between renewal and expiry has gone, which suits any lifetime. Both are 0 without a certificate.
      - alert: SluicegateAcmeCertificateMissingOrExpiring
        expr: time() > (sluicegate_acme_renewal_timestamp_seconds + sluicegate_acme_expiry_timestamp_seconds) / 2
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "The certificate for {{ $labels.host }} on {{ $labels.instance }} is missing or near its end"
          description: "Check that the name points at the gateway, and that the CA can reach port 443 or 80."

      # A list is fetched daily, so by then the tries have failed for six hours.
      - alert: SluicegateAddressListStaleOrEmpty
        expr: |
          time() - sluicegate_address_list_last_success_timestamp_seconds > 30 * 3600
          or
          sluicegate_address_list_entries == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Address list {{ $labels.number }} from {{ $labels.host }} is stale or empty on {{ $labels.instance }}"
          description: "The gateway's log says why a fetch fails. The last good copy stays in use, if there is one."
