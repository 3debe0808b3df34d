#!/bin/sh
# Holds RSMD back until the driver container has passed its startup probe.
# As process 1 the shell ignores a signal that it does not trap. Status 0 would let RSMD start.
trap 'exit 143' TERM INT
until [ -e "${RBLN_SCRIPT_ROOT:-}/run/rbln/validations/.driver-ctr-ready" ]; do
    echo "Waiting for the driver container"
    sleep 5 &
    wait $!
done
