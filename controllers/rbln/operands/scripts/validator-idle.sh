#!/bin/sh
# The init containers have done the checking. Staying up keeps the pod Ready as proof of that.
# As process 1 the shell ignores a signal that it does not trap, and would hold up each upgrade.
trap 'exit 0' TERM INT
echo "all validations are successful"
while true; do
    sleep 86400 &
    wait $!
done
