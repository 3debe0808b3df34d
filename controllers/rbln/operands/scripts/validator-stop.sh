#!/bin/sh
# Withdraws the results. The pattern spares .driver-ctr-ready, which is the driver pod's.
rm -f "${RBLN_VALIDATIONS_DIR:-/run/rbln/validations}"/*-ready
