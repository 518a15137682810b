/* Follows one run of PSNs as an onlooker, to tell new packets from late and repeated ones.
 *
 * A flow has two runs: its requests carry the sender's PSNs, and its READ responses the peer's. */
#pragma once
#include "core/marks.h"
#include "flowgap/capture.h"

enum fg_novelty {
    FG_PSN_NEW,
    FG_PSN_LATE,
    FG_PSN_AGAIN,
};

/* All zeros is a run that has not started. */
typedef struct {
    bool started, reading; /* the highest PSN is a READ request's */
    uint32_t highest;
    uint32_t least_mtu; /* that fits the PSNs which earlier READs took */
    uint32_t read_length;
    uint64_t read_address;
    fg_marks missing; /* PSNs that were passed over; any further back is taken to have been seen */
} fg_sequence;

enum fg_novelty fg_sequence_follow(fg_sequence *sequence, const fg_record *record);
