/* Times bursts of RC traffic through a forwarder on another CPU, as the far end of its two memif
 * interfaces. */
#pragma once
#include "flowgap/node.h"

/* The server's view of an interface with one queue. */
typedef struct {
    void *to, *from; /* the rings to the forwarder, and from it */
    uint32_t slots;
    uint8_t *regions[2];
} fg_memif;

typedef struct {
    fg_address sender, receiver;
    uint32_t qps, payload_bytes;
    uint32_t packets;  /* in a burst, which is shorter than a ring */
    bool striped;      /* they come as from a striping agent, over paths that differ in length */
    bool resequencing; /* they are answered as by an agent that resequences */
} fg_bursts_config;

typedef struct {
    uint64_t bytes;  /* of a burst's data frames */
    uint64_t acks;   /* that came back */
    uint64_t faulty; /* frames with a bad ICRC */
    uint64_t overtaken;
} fg_bursts_counts;

typedef struct fg_bursts fg_bursts;

/* Data enters at `near`, and its ACKs at `far`. It borrows both, and an idle agent to write
 * reports. */
fg_bursts *fg_bursts_new(fg_node *agent, const fg_memif *near, const fg_memif *far,
                         const fg_bursts_config *config);
void fg_bursts_free(fg_bursts *bursts);
/* How long the next burst took, or 0 if a frame was still missing after `patience`. */
fg_time fg_bursts_time(fg_bursts *bursts, fg_time patience);
const fg_bursts_counts *fg_bursts_counts_of(const fg_bursts *bursts);
