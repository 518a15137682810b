/* Helpers shared by requester.c, which sends, and completer.c, which handles the answers. */
#pragma once
#include <assert.h>

#include "testbed/nic/core/state.h"

static inline enum fg_operation operation_of(const fg_requester *requester, uint64_t packet)
{
    const fg_stream *stream = requester->stream;
    if (stream->turns == 1)
        return stream->operation;
    return stream->operation >> packet / requester->packets_per_message % stream->turns * 2 & 3;
}

static inline bool is_read(const fg_requester *requester, uint64_t packet)
{
    return requester->reads && operation_of(requester, packet) == FG_OPERATION_READ;
}

static inline fg_message_times *log_entry(const fg_endpoint *endpoint, const fg_stream *stream,
                                          uint64_t message)
{
    return message < stream->log ? &endpoint->plan.log[stream->log_offset + message] : NULL;
}

static inline void cancel_rtt_probes(fg_sender *sender)
{
    if (sender->feedback)
        sender->feedback->probes.count = 0;
}

/* Go-back-N. The retransmission timer stops if no ACK is awaited any more, and restarts with the
 * next packet that asks for one. */
static inline void go_back(fg_requester *requester, uint64_t to)
{
    assert(requester->acked <= to && to <= requester->highest);
    cancel_rtt_probes(FG_CONTAINER(requester, fg_sender, requester));
    requester->next = requester->ack_requested = to;
    if (to == requester->acked)
        requester->timer_started_at = FG_NEVER;
}

/* Advances `resend_next` past the packets that are known to have arrived. */
static inline void skip_arrived(const fg_requester *requester)
{
    fg_selective *selective = requester->selective;
    selective->resend_next = fg_max(selective->resend_next, requester->acked);
    while (selective->resend_next < selective->resend_end &&
           fg_marks_get(&selective->arrived, selective->resend_next))
        selective->resend_next++;
}

/* Whether selective repeat has a packet to send again. */
static inline bool is_resending(const fg_requester *requester)
{
    const fg_selective *selective = requester->selective;
    return selective && selective->resend_next < selective->resend_end;
}
