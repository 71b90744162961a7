# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 5s
tests:
  - name: a stall that begins just after the scrape at 60 s fires by 85 s, and ends with the stall
    interval: 10s
    input_series:
      - { series: 'hostler_pool_stalled_jobs{pool="small"}', values: 0x6 2x5 0x9 }
      - { series: 'hostler_pool_stalled_jobs{pool="big"}', values: 0x30 }
    alert_rule_test:
      - { alertname: HostlerJobStalled, eval_time: 1m, exp_alerts: [] }
      - { alertname: HostlerJobStalled, eval_time: 2m15s, exp_alerts: [] }
      - alertname: HostlerJobStalled
        eval_time: 85s
        exp_alerts:
          - exp_labels: { severity: critical, pool: small }
            exp_annotations:
              summary: "2 jobs wait in small beside free headroom, with nothing on the way."
              action: "This is a bug in hostler. Keep the output of hostler why small, then restart it."

  - name: a single reading between two steps is no stall
    interval: 5s
    input_series:
      - { series: 'hostler_pool_stalled_jobs{pool="small"}', values: 0 0 1 0x9 }
    alert_rule_test:
      - { alertname: HostlerJobStalled, eval_time: 10s, exp_alerts: [] }
      - { alertname: HostlerJobStalled, eval_time: 15s, exp_alerts: [] }
      - { alertname: HostlerJobStalled, eval_time: 20s, exp_alerts: [] }

  - name: a restart is not an outage
    interval: 15s
    input_series:
      - { series: 'up{job="hostler"}', values: 1 0 0 1 1 0x20 }
    alert_rule_test:
      - { alertname: HostlerDown, eval_time: 1m, exp_alerts: [] }
      - alertname: HostlerDown
        eval_time: 2m30s
        exp_alerts:
          - exp_labels: { severity: critical, job: hostler }
            exp_annotations:
              summary: "hostler does not answer. Running jobs go on, but no job starts and no machine is deleted."
              action: "Start it, and read the end of its log."

  - name: a target that is not scraped at all is down
    interval: 15s
    input_series:
      - { series: 'up{job="other"}', values: 1x20 }
    alert_rule_test:
      - alertname: HostlerDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, job: hostler }
            exp_annotations:
              summary: "hostler does not answer. Running jobs go on, but no job starts and no machine is deleted."
              action: "Start it, and read the end of its log."

  - name: a full disk
    interval: 5s
    input_series:
      - { series: 'hostler_state_writable', values: 1x5 0x9 }
    alert_rule_test:
      - { alertname: HostlerStateUnwritable, eval_time: 25s, exp_alerts: [] }
      - alertname: HostlerStateUnwritable
        eval_time: 50s
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "hostler cannot write its state, and starts nothing."
              action: "hostler status names the cause, such as a full disk."

  - name: a revoked token
    interval: 1m
    input_series:
      - { series: 'hostler_problems{kind="read"}', values: 1x20 }
      - { series: 'hostler_problems{kind="rate"}', values: 1x20 }
    alert_rule_test:
      - { alertname: HostlerCannotRead, eval_time: 1m, exp_alerts: [] }
      - alertname: HostlerCannotRead
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, kind: read }
            exp_annotations:
              summary: "A forge or provider cannot be read (read)."
              action: "hostler check --live says what to mend."

  - name: machines that never boot
    interval: 1m
    input_series:
      - { series: 'hostler_problems{kind="boot"}', values: 1x20 }
      - { series: 'hostler_problems{kind="rate"}', values: 1x20 }
    alert_rule_test:
      - { alertname: HostlerMachinesFailing, eval_time: 4m, exp_alerts: [] }
      - alertname: HostlerMachinesFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, kind: boot }
            exp_annotations:
              summary: "Machines or their runners keep failing (boot)."
              action: "hostler status names the pool, and hostler logs shows what they left behind."

  - name: a delete that fails
    interval: 1m
    input_series:
      - { series: 'hostler_problems{kind="delete"}', values: 1x20 }
      - { series: 'hostler_problems{kind="rate"}', values: 1x20 }
    alert_rule_test:
      - { alertname: HostlerMachinesLeaking, eval_time: 9m, exp_alerts: [] }
      - alertname: HostlerMachinesLeaking
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, kind: delete }
            exp_annotations:
              summary: "Machines that hostler cannot delete, or does not know, may be costing money (delete)."
              action: "hostler status names them."

  - name: a reload that was refused
    interval: 1m
    input_series:
      - { series: 'hostler_problems{kind="config"}', values: 1x20 }
      - { series: 'hostler_problems{kind="rate"}', values: 1x20 }
    alert_rule_test:
      - { alertname: HostlerConfigRefused, eval_time: 9m, exp_alerts: [] }
      - alertname: HostlerConfigRefused
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, kind: config }
            exp_annotations:
              summary: "hostler has refused a new config, and will not start with it."
              action: "hostler status says why. Mend the file, and run hostler reload."

  - name: jobs that idle runners are not given
    interval: 1m
    input_series:
      - { series: 'hostler_problems{kind="unserved"}', values: 1x20 }
      - { series: 'hostler_problems{kind="rate"}', values: 1x20 }
    alert_rule_test:
      - { alertname: HostlerJobsNotTaken, eval_time: 4m, exp_alerts: [] }
      - alertname: HostlerJobsNotTaken
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, kind: unserved }
            exp_annotations:
              summary: "A forge lists jobs that it does not give to our idle runners."
              action: "hostler status names the forge. Look for a concurrency group or a runner group."

  - name: a spent budget
    interval: 1m
    input_series:
      - { series: 'hostler_problems{kind="budget"}', values: _ _ 1x5 }
    alert_rule_test:
      - { alertname: HostlerBudgetSpent, eval_time: 1m, exp_alerts: [] }
      - alertname: HostlerBudgetSpent
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, kind: budget }
            exp_annotations:
              summary: "A pool is near or at its daily budget."
              action: "hostler status names it. Raise daily_budget, or wait for midnight UTC."

  - name: a long wait, whatever its cause
    interval: 1m
    input_series:
      - { series: 'hostler_pool_oldest_wait_seconds{pool="small"}', values: 0+60x20 }
    alert_rule_test:
      - { alertname: HostlerLongWait, eval_time: 10m, exp_alerts: [] }
      - alertname: HostlerLongWait
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: warning, pool: small }
            exp_annotations:
              summary: "A job has waited 13m 0s for small."
              action: "hostler why small says what it waits for."

  - name: a mistyped label
    interval: 1m
    input_series:
      - { series: 'hostler_forge_unfit_jobs{forge="main"}', values: 3x20 }
    alert_rule_test:
      - { alertname: HostlerNoPoolFits, eval_time: 14m, exp_alerts: [] }
      - alertname: HostlerNoPoolFits
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: info, forge: main }
            exp_annotations:
              summary: "3 jobs on main ask for labels that no pool has."
              action: "hostler why, with a job's URL, names the nearest label. If other runners serve them, list them in the forge's served_elsewhere."

  - name: a wrong webhook secret
    interval: 1m
    input_series:
      - { series: 'hostler_webhooks_total{forge="main",outcome="bad_signature"}', values: 0+2x20 }
      - { series: 'hostler_webhooks_total{forge="other",outcome="accepted"}', values: 0+9x20 }
    alert_rule_test:
      - { alertname: HostlerWebhooksRefused, eval_time: 3m, exp_alerts: [] }
      - alertname: HostlerWebhooksRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, forge: main }
            exp_annotations:
              summary: "Webhooks for main are refused, so its jobs wait for a poll."
              action: "The log gives the cause as webhook.refused. Compare webhook_secret with the forge's."
