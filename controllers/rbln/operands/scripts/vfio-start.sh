#!/bin/bash
# Binds every NPU, then idles. Nothing is unbound on exit: virtual machines may be running.
# As process 1 the shell ignores a signal that it does not trap. The trap waits for the binding.
trap 'exit 0' TERM INT
"${RBLN_VFIO_MANAGE:-/bin/vfio-manage.sh}" bind --all || exit
echo "all NPUs are bound to vfio-pci"
while true; do
    sleep 86400 &
    wait $!
done
