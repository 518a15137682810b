#!/bin/sh
# Installs flowgap on Debian 13, from the copy of its source in /opt/flowgap/source.
# It can be run again, and then installs what has changed.
#
#   provision.sh lab     also installs the tools that labs and `flowgap vm` use
#   provision.sh host    also installs the agent's systemd unit
set -eu

home=/opt/flowgap
packages="gcc libc6-dev make python3-dev python3-venv iproute2 ethtool kmod tcpdump
    perftest ibverbs-providers ibverbs-utils rdmacm-utils"
case "${1-}" in
lab) packages="$packages tcpreplay qemu-system-x86 busybox-static kmod" ;;
host) ;;
*)
    echo "usage: $0 lab|host" >&2
    exit 2
    ;;
esac

apt-get update
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $packages

python3 -m venv "$home/venv"
"$home/venv/bin/pip" install "$home/source"
ln -sf "$home/venv/bin/flowgap" /usr/local/bin/flowgap

if [ "$1" = host ]; then
    install -m 644 "$home/source/deploy/flowgap-agent@.service" /etc/systemd/system/
fi
flowgap --version
