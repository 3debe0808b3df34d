#!/bin/bash
# Binds Rebellions NPUs to vfio-pci, or checks that they are bound.
set -euo pipefail
shopt -s nullglob

readonly pci="${RBLN_SYSFS:-/sys}/bus/pci"
readonly host="${RBLN_HOST_ROOT:-/host}"

usage() {
    echo "usage: ${0##*/} bind|check_bind -a|--all|-d|--device-id <PCI address>" >&2
    exit 2
}

fail() {
    echo "$*" >&2
    exit 1
}

is_npu() {
    local vendor class
    vendor=$(cat "$pci/devices/$1/vendor") || fail "cannot read the vendor of $1"
    class=$(cat "$pci/devices/$1/class") || fail "cannot read the class of $1"
    [[ $vendor == 0x1eff && $class == 0x120000 ]]
}

# Prints nothing for a device that no driver holds.
driver_of() {
    local link
    link=$(readlink "$pci/devices/$1/driver") || true
    echo "${link##*/}"
}

bind_npu() {
    local device="$pci/devices/$1" driver
    driver=$(driver_of "$1")
    if [[ $driver == vfio-pci ]]; then
        echo "$1 is already bound to vfio-pci"
        return
    fi
    if [[ -n $driver ]]; then
        echo "$1" >"$device/driver/unbind" || fail "cannot unbind $1 from $driver"
        echo >"$device/driver_override"
    fi
    echo vfio-pci >"$device/driver_override"
    echo "$1" >"$pci/drivers/vfio-pci/bind" ||
        fail "cannot bind $1 to vfio-pci; is the host's IOMMU on?"
    echo "bound $1 to vfio-pci"
}

check_npu() {
    [[ $(driver_of "$1") == vfio-pci ]] || fail "$1 is not bound to vfio-pci"
}

case "$#:${2-}" in
    2:-a | 2:--all) devices=("$pci"/devices/*) ;;
    3:-d | 3:--device-id)
        [[ -n $3 && -d $pci/devices/$3 ]] ||
            fail "there is no PCI device '$3'; give an address such as 0000:3b:00.0"
        devices=("$pci/devices/$3")
        ;;
    *) usage ;;
esac

case "$1" in
    bind)
        chroot "$host" modprobe vfio-pci || fail "the host cannot load the module vfio-pci"
        action=bind_npu
        ;;
    check_bind) action=check_npu ;;
    *) usage ;;
esac

for path in "${devices[@]}"; do
    if is_npu "${path##*/}"; then
        "$action" "${path##*/}"
    fi
done
