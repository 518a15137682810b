/* Pairs ACKs with the flows that they answer.
 *
 * A data packet names only the far QP and an ACK only the near one. They are paired by the first
 * ACK whose PSN fits exactly one unpaired flow between the two addresses. */
#pragma once
#include "core/list.h"
#include "core/roce.h"
#include "core/table.h"

/* Two addresses. Its owner may embed it at the start of a larger struct. */
typedef struct {
    fg_entry entry;
    fg_list unpaired;
} fg_address_pair;

/* Embedded in a flow, whose owner keeps the two PSNs up to date. Starts as zeros. */
typedef struct {
    uint32_t acked, highest;
    fg_address_pair *addresses; /* NULL until started */
    fg_entry *way_back;         /* keyed by the flow's ACKs, once they have been recognised */
    fg_list unpaired;
} fg_pairing;

/* From a sender's QP to the flow that it sends. */
typedef struct {
    fg_entry entry;
    fg_pairing *pairing; /* NULL once that has ended */
} fg_way_back;

typedef struct {
    fg_table addresses, ways_back;
} fg_pairings;

bool fg_pairings_init(fg_pairings *pairings, uint32_t flows, size_t address_pair_size,
                      fg_time keep);
void fg_pairings_destroy(fg_pairings *pairings);

/* For a flow that is about to send `psn`. False if there is no room. */
bool fg_pairing_start(fg_pairings *pairings, fg_pairing *pairing, const fg_key *flow, uint32_t psn,
                      fg_time now);
/* Back to zeros. Call it before the flow's memory is reused. */
void fg_pairing_end(fg_pairing *pairing);
/* The pairing that an ACK or a NAK belongs to, or NULL. */
fg_pairing *fg_pairing_find(fg_pairings *pairings, const fg_headers *headers, fg_time now);

static inline bool fg_pairing_is_near(const fg_pairing *pairing, uint32_t psn)
{
    return fg_psn_add(psn - pairing->acked, FG_MAX_IN_FLIGHT) <= 2 * FG_MAX_IN_FLIGHT;
}
