#!/bin/sh
# Runs its arguments, the installer. A restarted container must not pass on an old marker.
set -eu

run=${RBLN_SCRIPT_ROOT:-}/run/rbln

rm -f "$run/.driver-entrypoint-started" "$run/driver-state/ready" "$run/validations/.driver-ctr-ready"
mkdir -p "$run"
: >"$run/.driver-entrypoint-started"
exec "$@"
