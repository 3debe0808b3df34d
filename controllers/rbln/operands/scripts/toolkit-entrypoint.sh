#!/bin/sh
# Starts the toolkit once the driver is validated, and tells it where that driver is.
set -eu
# As process 1 the shell ignores a signal that it does not trap.
trap 'exit 143' TERM INT

ready="${RBLN_VALIDATIONS_DIR:-/run/rbln/validations}/driver-ready"

# Read in one step, because the validator removes the file each time it runs.
until settings=$(cat "$ready" 2>/dev/null); do
    echo "waiting for $ready"
    sleep 5 &
    wait $!
done

# The values are data, so the file is never sourced.
while IFS= read -r line; do
    case "${line%%=*}" in
        "$line" | "" | [0-9]* | *[!A-Za-z0-9_]*) ;;
        *) export "${line?}" ;;
    esac
done <<SETTINGS
$settings
SETTINGS

exec rbln-ctk-daemon "$@"
