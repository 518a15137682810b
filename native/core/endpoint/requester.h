/* What the two halves of a requester share: requester.c sends, and completer.c takes answers. */
#pragma once
#include "core/endpoint/state.h"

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

static inline void forget_probes(fg_sender *sender)
{
    if (sender->probes)
        sender->probes->count = 0;
}

/* The timer runs only while an answer is owed, and starts again with the next request for one. */
static inline void go_back(fg_requester *requester, uint64_t to)
{
    forget_probes(FG_CONTAINER(requester, fg_sender, requester));
    requester->next = requester->asked = to;
    if (to == requester->acked)
        requester->owed_from = FG_NEVER;
}

static inline void seek_repair(fg_requester *requester)
{
    requester->repair = fg_max(requester->repair, requester->acked);
    while (requester->repair < requester->lost &&
           fg_marks_get(requester->arrived, requester->repair))
        requester->repair++;
}
