#!/bin/sh
# Holds RSMD back until the driver container has passed its startup probe.
until [ -e "${RBLN_SCRIPT_ROOT:-}/run/rbln/validations/.driver-ctr-ready" ]; do
    echo "Waiting for the driver container"
    sleep 5
done
