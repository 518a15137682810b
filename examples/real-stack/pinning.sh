#!/bin/bash
# Usage: pinning.sh [OPTION...]
# Runs ib_write_bw with four QPs and these options from h0 to h2, on the lab that is up: RUNS times
# unpinned and RUNS times pinned. For each run it prints the goodput and the number of QPs on each
# spine. That number is computed from the spine's bytes, so retransmissions can make it one too high.
set -euo pipefail
size=32768 messages=10
write_bw=(ib_write_bw -F -x 1 -m 1024 -u 22 -q 4 -s "$size" -n "$messages" --report_gbits
    --output=bandwidth "$@")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

uplink_bytes() {
    flowgap status --json | python3 -c 'import json, sys
for path in json.load(sys.stdin)["paths"]:
    if path["from"] == "leaf0" and path["to"].startswith("spine"):
        print(path["bytes"])'
}

for run in $(seq "${RUNS:-10}"); do
    for mode in unpinned pinned; do
        prefix=()
        if [ $mode = pinned ]; then
            # A new folder makes each run probe for itself. `exec` passes the environment on.
            prefix=(env "FLOWGAP_PIN_DIR=$(mktemp -d -p "$work")" flowgap pin --)
        fi
        uplink_bytes >"$work/before"
        flowgap exec h2 -- "${write_bw[@]}" </dev/null >/dev/null &
        flowgap exec h2 -- timeout 60 sh -c \
            'until { ss -ltn; rdma resource show cm_id; } | grep -q LISTEN; do sleep 0.1; done' </dev/null
        gbps=$("${prefix[@]}" flowgap exec h0 -- "${write_bw[@]}" h2 </dev/null)
        wait $!
        qps=$(uplink_bytes | paste - "$work/before" |
            awk -v each=$((size * messages)) '{ printf " %d", ($1 - $2) / each }')
        awk "BEGIN { printf \"%s, run %d: %.2f Mb/s, QPs on each spine:%s\n\", \"$mode\", $run, $gbps * 1000, \"$qps\" }"
    done
done
