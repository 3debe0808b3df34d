#!/bin/sh
# The driver is about to go, so the host's other pods must not start on it.
rm -f "${RBLN_SCRIPT_ROOT:-}/run/rbln/validations/.driver-ctr-ready"
