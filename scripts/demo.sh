#!/usr/bin/env bash
# Start examples/train.py, attach to it by pid, and serve what was recorded.
source "$(dirname "$0")/common.sh"

sudo=()
if ((EUID != 0)); then
    require_sudo
    sudo=(sudo)
    sudo true # any password is asked for now, before the training prints
fi

work=$(mktemp -d)
clean_up() {
    local running
    trap '' INT TERM HUP # make passes on a signal that this script has had already
    running=$(jobs -pr)
    # shellcheck disable=SC2086
    [[ -z $running ]] || kill $running 2>/dev/null || true
    wait
    rm -rf "$work"
    return_files_to_owner
}
trap clean_up EXIT
trap exit INT TERM HUP

step() {
    printf '\n== %s\n' "$*"
}

step "Training, with no tracer in sight: python examples/train.py"
.venv/bin/python examples/train.py >"$work/log" &
trainer=$!
until [[ -s $work/log ]]; do
    kill -0 "$trainer" 2>/dev/null || fail "The training did not start." "Its error is above."
    sleep 0.2
done
cat "$work/log"

attach=(attach --pid "$trainer" --duration 15)
step "Attaching: sudo tracer ${attach[*]}"
# Cached bytecode written by root would not be the user's to remove.
"${sudo[@]}" env PYTHONDONTWRITEBYTECODE=1 .venv/bin/tracer "${attach[@]}" --listen off -o "$work/recording"

step "The training went on meanwhile"
tail -n 5 "$work/log"
kill "$trainer"

step "What slowed it: tracer diagnose"
.venv/bin/tracer diagnose "$work/recording"

step "Open this link to see the timeline. Ctrl-C ends the demo."
.venv/bin/tracer serve "$work/recording" &
wait $!
