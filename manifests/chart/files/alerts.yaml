# Each alert is grouped by `namespace`, the label that tells one install's replicas from another's.
groups:
  - name: acme-solver
    rules:
      - alert: AcmeSolverAbsent
        expr: absent(acme_solver_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No acme-solver controller is being scraped, so challenges may go unsolved.
          description: Look at the pods of the acme-solver Deployment, then at the scrape settings.

      - alert: AcmeSolverNoLeader
        expr: max by (namespace) (acme_solver_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No acme-solver replica is the leader, so no challenge is being solved.
          description: Its log says why it cannot take the Lease acme-solver-leader.

      - alert: AcmeSolverStandingDown
        expr: max by (namespace) (acme_solver_standing_down) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: cert-manager is still solving challenges, so acme-solver has stood down.
          description: Run cert-manager with --controllers=*,-challenges.

      - alert: AcmeSolverChallengeStuck
        expr: max by (namespace, type) (acme_solver_oldest_challenge_age_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The oldest {{ $labels.type }} challenge has waited for {{ $value | humanizeDuration }}."
          description: Find it with `acme-solver status -A`, then run `acme-solver explain` on it.

      - alert: AcmeSolverChallengesBlocked
        expr: sum by (namespace, reason) (acme_solver_challenges{stage="parked"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Challenges blocked by {{ $labels.reason }}: {{ $value }}."
          description: "Look up {{ $labels.reason }} on the troubleshooting page, or run `acme-solver status -A`."

      # A counter's series may begin above zero, where increase() sees nothing. Hence the `or`.
      - alert: AcmeSolverValidationsFailing
        expr: |
          sum by (namespace, type) (
            increase(acme_solver_challenges_finished_total{state!="valid"}[30m]) > 0
            or (acme_solver_challenges_finished_total{state!="valid"} > 0
                unless acme_solver_challenges_finished_total offset 30m)
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.type }} challenges have failed in the last 30 minutes."
          description: "`acme-solver explain` on the Certificate gives the CA's words."

      - alert: AcmeSolverProviderFailing
        expr: |
          sum by (namespace, provider) (rate(acme_solver_provider_calls_total{outcome!="ok"}[10m]))
            / sum by (namespace, provider) (rate(acme_solver_provider_calls_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most calls to the DNS provider {{ $labels.provider }} fail."
          description: "`acme-solver status -A` gives the provider's words."

      - alert: AcmeSolverCaFailing
        expr: |
          sum by (namespace) (rate(acme_solver_ca_calls_total{outcome!="ok"}[10m]))
            / sum by (namespace) (rate(acme_solver_ca_calls_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most calls to the CA fail or are rate limited.
          description: "`acme-solver status -A` gives the CA's words and the time of the next try."

      - alert: AcmeSolverRecordLeftBehind
        expr: sum by (namespace) (increase(acme_solver_leftover_records_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: A TXT record could not be removed.
          description: A RecordLeftBehind Event in acme-solver's namespace names the record to delete.

      - alert: AcmeSolverRenewalWillFail
        expr: clamp_min(min by (namespace, reason) (acme_solver_failing_renewal_timestamp_seconds) - time(), 0) / 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'A Certificate will fail to renew in {{ $value | printf "%.0f" }} days, because of {{ $labels.reason }}.'
          description: "`acme-solver status -A` names it. Once it is mended, `acme-solver rehearse` on it ends this alert."
