#!/bin/bash
# Binds every NPU, then idles. Nothing is unbound on exit: virtual machines may be running.
"${RBLN_VFIO_MANAGE:-/bin/vfio-manage.sh}" bind --all || exit
trap 'exit 0' TERM INT
echo "all NPUs are bound to vfio-pci"
while true; do
    sleep 86400 &
    wait $!
done
