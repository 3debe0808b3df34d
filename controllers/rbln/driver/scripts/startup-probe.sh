#!/bin/sh
# Passes once this very container has installed the driver, and tells the host's other pods.
set -eu

root=${RBLN_SCRIPT_ROOT:-}
marker=$root/run/rbln/validations/.driver-ctr-ready

require() {
    if [ ! -e "$root$1" ]; then
        rm -f "$marker"
        echo "$2: there is no $1" >&2
        exit 1
    fi
}

require /run/rbln/.driver-entrypoint-started "The installer has not started"
require /run/rbln/driver-state/ready "The installer has not finished"
require /sys/module/rebellions/refcnt "The kernel module is not loaded"

mkdir -p "${marker%/*}"
: >"$marker.new"
mv -f "$marker.new" "$marker"
