#include "testbed/nic/api.h"

#include "native/packet/packet.h"
#include "native/packet/telemetry.h"
#include "script.h"

enum {
    STREAMS = 2,
    GROUPS = 2,
    LOGGED = 2,
};

static fg_endpoint_settings pick_settings(script *script)
{
    unsigned modes = pick(script, 256);
    fg_endpoint_settings settings = {
        .mtu = 256,
        .selective = modes & 1,
        .palos = modes & 2,
        .nak_cuts_rate = modes & 4,
        .ack_request_every = modes & 8 ? 3 : 1,
        .ack_delay = modes & 16 ? 1000 : 0,
        .ack_jitter = modes & 128 ? 3000 : 0,
        .repace = modes & 128,
        .nak_interval = modes & 32 ? 4000 : 0,
        .window = modes & 64 ? 3 : FG_MAX_SELECTIVE_WINDOW,
        .rate_window = pick(script, 2),
        .retries = 2,
        .retransmit_timeout = 100000,
        .pfc_priority = 3,
        .chunk = 600,
        .priority_limit = 256,
        .base_rtt = pick(script, 2) ? 8000 : 0,
        .cc = PICK_ALGORITHM(script, congestion_control),
    };
    return settings;
}

static fg_stream pick_stream(script *script, uint32_t index)
{
    unsigned shape = pick(script, 256), turns = 1 + pick(script, 2);
    return (fg_stream){
        .qp = index,
        .operation = shape % 3 | (turns > 1 ? shape / 3 % 3 << 2 : 0),
        .turns = (uint8_t)turns,
        .count = shape >> 2 & 7,
        .depth = 2,
        .stop = shape & 32 ? 50000 : FG_NEVER,
        .gate = shape & 64 ? (int32_t)index : -1,
        .counter = 2 + index,
        .priority = shape & 128,
        .log = LOGGED,
        .log_offset = LOGGED * index,
        .size = (uint32_t)pick_scale(script, 12),
    };
}

/* The script's own packets have no telemetry, and are seldom receipts. */
static void give_feedback(script *script)
{
    static const uint8_t opcodes[] = {FG_OP_ACK, FG_OP_CNP, FG_OP_WRITE_MIDDLE, FG_OP_READ_MIDDLE};
    fg_packet *packet = fg_pool_take(script->pool);
    if (!packet)
        return;
    unsigned own = pick(script, 2);
    fg_envelope envelope = {
        .src = host_address(own + 2), .dst = host_address(own), .qp = FIRST_QP + pick(script, QPS)};
    fg_contents contents = {.opcode = opcodes[pick(script, FG_COUNT(opcodes))],
                            .ack_request = true,
                            .psn = fg_psn_add(FIRST_PSN, pick(script, 16)),
                            .extension_bytes = FG_AETH_BYTES};
    fg_put32(fg_roce_begin(script->pool, packet, &envelope, &contents),
             (contents.opcode == FG_OP_CNP ? 0x72u : FG_SYNDROME_ACK) << 24);
    fg_roce_finish(packet);
    fg_telemetry_append(packet, NULL);
    for (unsigned hops = pick(script, FG_MAX_HOPS + 2); hops; hops--)
        fg_telemetry_add_hop(fg_telemetry_of(packet), UINT64_C(1) << pick(script, 64) >> 1,
                             script->now, 512 * pick(script, 256), pick_scale(script, 30));
    fg_node_put(script->node, 0, packet, script->now);
}

static void change(script *script)
{
    if (pick(script, 2)) {
        give_feedback(script);
        return;
    }
    fg_endpoint *endpoint = (fg_endpoint *)script->node;
    uint16_t weight = (uint16_t)(1 + pick(script, 256));
    fg_endpoint_set_group_weight(endpoint, (uint16_t)pick(script, GROUPS), weight);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    script script = script_begin(input, size);
    fg_endpoint_settings settings = pick_settings(&script);
    unsigned own = pick(&script, 2);

    fg_host hosts[] = {{.address = host_address(own)}, {.address = host_address(own + 2)}};
    fg_connection connections[QPS];
    for (uint32_t at = 0; at < QPS; at++)
        connections[at] = (fg_connection){
            .peer = 1,
            .peer_qp = FIRST_QP + at,
            .psn = FIRST_PSN,
            .peer_psn = FIRST_PSN,
            .fill = at % 2 ? -1 : 0,
            .group = at % GROUPS,
            .weight = 1,
            .counter = at == QPS - 1,
            .mixed = at == 1,
        };
    fg_stream streams[STREAMS];
    fg_task tasks[STREAMS];
    fg_task_timing timings[STREAMS];
    const fg_threshold thresholds[] = {{.per = 1, .every = 1}, {.per = 1, .every = 2}};
    const fg_wait waits[] = {{.counter = 1}, {.counter = 2, .threshold = 1}};
    for (uint32_t at = 0; at < STREAMS; at++) {
        streams[at] = pick_stream(&script, at);
        timings[at] = (fg_task_timing){.duration = 500 * at, .count = streams[at].count};
        tasks[at] = (fg_task){.timing = at, .wait_count = 1 + at, .qp = at};
    }
    fg_task_result task_results[STREAMS] = {0};
    fg_stream_result results[STREAMS] = {0};
    fg_message_times log[STREAMS * LOGGED];
    fg_endpoint_plan plan = {
        .first_qp = FIRST_QP,
        .connection_count = QPS,
        .stream_count = STREAMS,
        .group_count = GROUPS,
        .task_count = STREAMS,
        .counter_count = 1 + STREAMS,
        .tasks = tasks,
        .timings = timings,
        .waits = waits,
        .thresholds = thresholds,
        .task_results = task_results,
        .hosts = hosts,
        .connections = connections,
        .streams = streams,
        .results = results,
        .log = log,
    };
    script.node = (fg_node *)fg_endpoint_new(script.pool, &settings, &plan);
    script.change = change;
    script_play(&script);
    return 0;
}
