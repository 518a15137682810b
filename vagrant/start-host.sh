#!/bin/sh
# Sets up Soft-RoCE and an agent on the NIC that has the given MAC address. Vagrant runs this script
# at each `vagrant up`.
#
#   start-host.sh MAC ADDRESS/PREFIX
set -eu

# Look only at interfaces that have a device, because the bridge can have the same MAC address.
for device in /sys/class/net/*/device; do
    link=${device%/device}
    [ "$(cat "$link/address")" != "$1" ] || nic=${link##*/}
done
/opt/flowgap/source/deploy/softroce.sh "${nic:?no NIC has the MAC address $1}" "$2"

mkdir -p /etc/flowgap
[ -e /etc/flowgap/roce0.toml ] || cat >/etc/flowgap/roce0.toml <<EOF
host = "roce0-agent"
fabric = "$nic"

[agent]
policy = "periodic"
timeout = "5ms"
EOF
systemctl daemon-reload
systemctl restart flowgap-agent@roce0
