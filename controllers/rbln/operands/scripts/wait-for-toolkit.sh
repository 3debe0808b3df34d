#!/bin/sh
# Holds a pod back until the validator has seen driver and toolkit work on its node.
until [ -f "${RBLN_VALIDATIONS_DIR:-/run/rbln/validations}/toolkit-ready" ]; do
    echo "waiting for the validator to find the container toolkit ready"
    sleep 5
done
