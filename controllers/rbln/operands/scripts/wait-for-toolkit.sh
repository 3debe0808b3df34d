#!/bin/sh
# Holds a pod back until the validator has seen driver and toolkit work on its node.
# As process 1 the shell ignores a signal that it does not trap. Status 0 would let the pod start.
trap 'exit 143' TERM INT
until [ -f "${RBLN_VALIDATIONS_DIR:-/run/rbln/validations}/toolkit-ready" ]; do
    echo "waiting for the validator to find the container toolkit ready"
    sleep 5 &
    wait $!
done
