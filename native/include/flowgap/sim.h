/* The virtual-time driver: nodes joined by links, run from their events. */
#pragma once
#include "flowgap/node.h"

#define FG_MAX_THREADS 64

typedef struct fg_sim fg_sim;

/* Each thread has one of the pools, and the first is the nodes'. Packets pass between them, so
 * only the sum of their `in_use` has a meaning. Nodes and pools outlive the simulator. */
fg_sim *fg_sim_new(fg_node **nodes, unsigned count, fg_pool **pools, unsigned threads,
                   uint64_t seed);
void fg_sim_free(fg_sim *sim);
/* Joins two ports. Each direction is the link that the sending node has on its port. */
void fg_sim_connect(fg_sim *sim, unsigned a, unsigned a_port, unsigned b, unsigned b_port);
/* Runs the events up to `until`, but returns early after about `budget` of them. Nodes may be
 * changed between calls, when no other thread runs. Returns whether any event remains. */
bool fg_sim_run(fg_sim *sim, fg_time until, uint64_t budget);
fg_time fg_sim_now(const fg_sim *sim);
uint64_t fg_sim_events(const fg_sim *sim);
/* Whether memory ran out, so that events were lost. */
bool fg_sim_ran_out(const fg_sim *sim);
