# shellcheck shell=sh disable=SC2154
# Configures the runner that start.sh made. `launch.py` sets the variables.
printf '{"WorkFolder":"%s",%s' "$(printf %s "$HOSTLER_WORK" | sed 's/["\\]/\\&/g')" \
    "${settings#?}" >.runner || exit 1
export ACTIONS_RUNNER_INPUT_JITCONFIG="$jit_config"
export ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE=1 RUNNER_ALLOW_RUNASROOT=1
export RUNNER_MANUALLY_TRAP_SIG= # supervise.sh signals the runner's whole process group

# Our hook calls the user's own. The runner prefers .env to its environment.
hook=ACTIONS_RUNNER_HOOK_JOB_COMPLETED
own=$(sed -n "s/^$hook=//p" .env 2>/dev/null | tail -n 1)
export HOSTLER_OWN_HOOK="${own:-$ACTIONS_RUNNER_HOOK_JOB_COMPLETED}" HOSTLER_RUNNER="$PWD"
printf '\n%s=%s\n' "$hook" "$HOSTLER_WORK/.completed.sh" >>.env
printf %s "$completed" >"$HOSTLER_WORK/.completed.sh" &&
    printf %s "$supervise" >.hostler/supervise.sh || exit 1
bash "$HOSTLER_WORK/.completed.sh" count >.hostler/oom_kills
