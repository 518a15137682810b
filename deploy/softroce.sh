#!/bin/sh
# Gives this host a Soft-RoCE device, wired so that an agent can run between it and a NIC:
#
#   rxe0 on roce0 ── roce0-agent :bridge and agent: NIC
#
# The NIC must have no IP address, so do not name the NIC through which you are logged in.
# Nothing here outlasts a reboot, and a second run changes nothing.
set -eu

if [ $# -ne 2 ]; then
    echo "usage: $0 NIC ADDRESS/PREFIX" >&2
    exit 2
fi
nic=$1 address=$2

mtu=$(cat "/sys/class/net/$nic/mtu")
if [ -n "$(ip -oneline address show dev "$nic" scope global)" ]; then
    echo "$nic has an IP address, which would stop working in a bridge; remove the address first" >&2
    exit 2
fi
modprobe -a rdma_rxe rdma_ucm

[ -e /sys/class/net/roce0 ] || ip link add roce0 type veth peer name roce0-agent
[ -e /sys/class/net/roce0-bridge ] || ip link add roce0-bridge type bridge mcast_snooping 0
for link in roce0 roce0-agent; do
    ip link set "$link" mtu "$mtu"
done
# With offloads on, XDP would see unfinished checksums and miss VLAN tags.
ethtool --features roce0 tx off txvlan off >/dev/null
# Only roce0 may answer ARP for this host's address. If the bridge answered, RoCEv2 would be sent to
# the bridge's MAC address and would never reach rxe0.
ip link set roce0-bridge arp off
for link in roce0-bridge roce0-agent "$nic"; do
    [ ! -e /proc/sys/net/ipv6 ] || echo 1 >"/proc/sys/net/ipv6/conf/$link/disable_ipv6"
done
for link in roce0-agent "$nic"; do
    ip link set "$link" master roce0-bridge up
done
ip link set roce0-bridge up
ip address replace "$address" dev roce0
ip link set roce0 up
[ -e /sys/class/infiniband/rxe0 ] || rdma link add rxe0 type rxe netdev roce0
