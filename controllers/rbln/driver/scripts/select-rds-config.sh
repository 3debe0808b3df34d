#!/bin/sh
# Picks this node's disks from the ConfigMap. With an empty file the driver chooses them.
set -eu

root=${RBLN_SCRIPT_ROOT:-}
chosen=$root/rds-bind-config/$NODE_NAME
target=$root/rds-bind-conf/rblnfs-bind.conf

if [ -f "$chosen" ]; then
    cat "$chosen" >"$target"
else
    : >"$target"
fi
