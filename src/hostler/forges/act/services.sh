# shellcheck shell=sh disable=SC2154
# Fails a job with `services:` that runs on the machine itself, where the runner would drop them
# without a word. Only the runner's debug lines show them, so those come through descriptor 8 and
# are left out of its log. It follows the lines that set $rpc, $refusal, $verbose and $mixed.

call() { curl -qfsS -m 20 -H @headers -d "$2" "$rpc/$1"; }

refuse() {
  kill -9 "$(cat pid)"
  echo "hostler: $refusal"
  now=$(date -u +%Y-%m-%dT%H:%M:%SZ) task=\"$task\"
  end=$(call UpdateLog "{\"taskId\":$task}" | tr -cd 0-9)
  row="{\"time\":\"$now\",\"content\":\"::error::hostler: $refusal\"}"
  state="{\"id\":$task,\"result\":\"RESULT_FAILURE\",\"stoppedAt\":\"$now\"}"
  call UpdateLog "{\"taskId\":$task,\"index\":${end:-0},\"rows\":[$row],\"noMore\":true}" &&
    call UpdateTask "{\"state\":$state}" && true >refused
} 2>&1

# Where some labels name an image, only its workspace shows that this job got none.
refuse_if_on_machine() {
  looks=0
  until [ -d "$(echo "$HOSTLER_WORK"/*/hostexecutor)" ]; do
    [ "$((looks += 1))" -lt 200 ] || return 0
    sleep 0.02
  done
  refuse
}

sift() {
  trap '' TERM INT
  services=''
  while IFS= read -r line; do
    case $line in
    *' level=debug msg="Job.Services: map[]"'*) ;;
    *' level=debug msg="Job.Services: map['*) services=yes ;;
    *' level=debug msg="Job.RawContainer: {0 '*)
      if [ -z "$services" ]; then :; elif [ -n "$mixed" ]; then refuse_if_on_machine; else refuse; fi
      ;;
    *' level=info msg="task '*' repo is '*) task=${line#*msg=\"task } && task=${task%% *} ;;
    esac
    case $verbose$line in time=*' level=debug '*) ;; *) printf '%s\n' "$line" ;; esac
  done
}

mkfifo output
(set +e && sift) <output &
exec 8>output
