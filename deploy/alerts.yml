# Prometheus alert rules for hostler. alerts.test.yml tests them.
groups:
  - name: hostler-stalls
    interval: 5s
    rules:
      - alert: HostlerJobStalled
        expr: hostler_pool_stalled_jobs > 0
        for: 10s
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} jobs wait in {{ $labels.pool }} beside free headroom, with nothing on the way."
          action: "This is a bug in hostler. Keep the output of hostler why {{ $labels.pool }}, then restart it."

      - alert: HostlerDown
        expr: up{job="hostler"} == 0 or absent(up{job="hostler"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "hostler does not answer. Running jobs go on, but no job starts and no machine is deleted."
          action: "Start it, and read the end of its log."

      - alert: HostlerStateUnwritable
        expr: hostler_state_writable == 0
        for: 15s
        labels: { severity: critical }
        annotations:
          summary: "hostler cannot write its state, and starts nothing."
          action: "hostler status names the cause, such as a full disk."

  - name: hostler
    interval: 30s
    rules:
      - alert: HostlerCannotRead
        expr: hostler_problems{kind=~"read|runners|machines"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A forge or provider cannot be read ({{ $labels.kind }})."
          action: "hostler check --live says what to mend."

      - alert: HostlerMachinesFailing
        expr: hostler_problems{kind=~"create|boot|lost|register|start"} > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Machines or their runners keep failing ({{ $labels.kind }})."
          action: "hostler status names the pool, and hostler logs shows what they left behind."

      - alert: HostlerMachinesLeaking
        expr: hostler_problems{kind=~"delete|strangers"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Machines that hostler cannot delete, or does not know, may be costing money ({{ $labels.kind }})."
          action: "hostler status names them."

      - alert: HostlerConfigRefused
        expr: hostler_problems{kind="config"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "hostler has refused a new config, and will not start with it."
          action: "hostler status says why. Mend the file, and run hostler reload."

      - alert: HostlerJobsNotTaken
        expr: hostler_problems{kind="unserved"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A forge lists jobs that it does not give to our idle runners."
          action: "hostler status names the forge. Look for a concurrency group or a runner group."

      - alert: HostlerBudgetSpent
        expr: hostler_problems{kind="budget"} > 0
        labels: { severity: warning }
        annotations:
          summary: "A pool is near or at its daily budget."
          action: "hostler status names it. Raise daily_budget, or wait for midnight UTC."

      - alert: HostlerLongWait
        expr: hostler_pool_oldest_wait_seconds > 600
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A job has waited {{ $value | humanizeDuration }} for {{ $labels.pool }}."
          action: "hostler why {{ $labels.pool }} says what it waits for."

      - alert: HostlerNoPoolFits
        expr: hostler_forge_unfit_jobs > 0
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "{{ $value }} jobs on {{ $labels.forge }} ask for labels that no pool has."
          action: "hostler why, with a job's URL, names the nearest label. If other runners serve them, list them in the forge's served_elsewhere."

      - alert: HostlerWebhooksRefused
        expr: sum without (outcome) (increase(hostler_webhooks_total{outcome!~"accepted|ignored"}[10m])) > 3
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Webhooks for {{ $labels.forge }} are refused, so its jobs wait for a poll."
          action: "The log gives the cause as webhook.refused. Compare webhook_secret with the forge's."
