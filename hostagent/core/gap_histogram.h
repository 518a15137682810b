/* A histogram of the gaps between packets from the NIC, over all flows.
 *
 * It is large, and successive gaps fall far apart in it. So gaps are entered in batches, whose
 * cache misses overlap. */
#pragma once
#include <string.h>

#include "hostagent/api.h"
#include "native/packet/histogram.h"

enum {
    FG_GAP_BATCH = 32
};

typedef struct {
    uint64_t *buckets;
    uint64_t count;
    uint16_t batch[FG_GAP_BATCH]; /* the buckets of the last `count % FG_GAP_BATCH` gaps */
} fg_gap_histogram;

static inline void fg_gap_histogram_add(fg_gap_histogram *gaps, fg_time gap)
{
    gaps->batch[gaps->count++ % FG_GAP_BATCH] = fg_histogram_bucket(gap, FG_HOST_GAP_BITS);
    if (gaps->count % FG_GAP_BATCH == 0)
        for (unsigned at = 0; at < FG_GAP_BATCH; at++)
            gaps->buckets[gaps->batch[at]]++;
}

/* Copies the counts, with the unfinished batch entered. */
static inline void fg_gap_histogram_read(const fg_gap_histogram *gaps, uint64_t *buckets)
{
    memcpy(buckets, gaps->buckets, FG_HOST_GAP_BUCKETS * sizeof *buckets);
    for (unsigned at = 0; at < gaps->count % FG_GAP_BATCH; at++)
        buckets[gaps->batch[at]]++;
}
