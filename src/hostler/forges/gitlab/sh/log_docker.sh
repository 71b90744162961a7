#!/bin/sh
# How supervise.sh reaches a job of the Docker executor. The machine may have no Docker client.
# shellcheck disable=SC2154 # $engine is the socket, and $name the runner's

ask_engine() {
  route=$1
  shift
  curl -qfsS -m 3 --noproxy '*' --unix-socket "$engine" -H Content-Type:application/json "$@" \
    "http://docker/$route"
}

first_id() { grep -oE '"Id": ?"[0-9a-f]+' | sed -n '1s/.*"//p'; }

# Sets $container to the job's own or its helper's. With 1, one that has stopped will do.
find_container() {
  for type in build predefined; do
    labels="\"hostler.job=$name\",\"com.gitlab.gitlab-runner.type=$type\""
    container=$(ask_engine "containers/json?all=$1" -G --data-urlencode "filters={\"label\":[$labels]}" | first_id)
    [ -z "$container" ] || return 0
  done
  return 1
}

# Print a line as the job would. It fails if no stage is running.
print_in_job() {
  # shellcheck disable=SC2016 # the container's shell expands it
  words="\"sh\",\"-c\",$(quoted 'printf "\n%s\n" "$0" >>/proc/1/fd/2'),$(quoted "$1")"
  find_container 0 &&
    printer=$(ask_engine "containers/$container/exec" -d "{\"Cmd\":[$words]}" | first_id) &&
    ask_engine "exec/$printer/start" -d '{"Detach":true}'
}

job_token() {
  find_container 1 && ask_engine "containers/$container/json" |
    grep -oE '"CI_JOB_TOKEN=[A-Za-z0-9._-]+' | sed -n '1s/.*=//p'
}
