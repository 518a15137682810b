/* The capture driver: runs one agent for each sending host, on a capture's own clock. */
#pragma once
#include "native/include/capture.h"
#include "native/include/node.h"
#include "testbed/capture/survey.h"

typedef struct fg_shaper fg_shaper;

typedef struct {
    uint64_t flowlets; /* by the output's timestamps, and those of the stand-ins */
    uint64_t backward; /* packets stamped before an earlier one, and moved up to it */
    fg_time furthest_back;
    uint64_t unheld; /* RoCEv2 packets that passed by their agent, for want of a buffer */
} fg_shaper_totals;

/* The agents share a pool. They and the capture's survey outlive the shaper. Records go to `output`
 * in their own link type if `keep_link` is set, else as Ethernet frames; without an output they are
 * discarded, and the pool need not have room for whole frames. */
fg_shaper *fg_shaper_new(fg_pool *pool, fg_node **agents, const fg_address *hosts, uint32_t count,
                         fg_tap *output, bool keep_link, fg_time timeout,
                         const struct fg_survey *survey);
void fg_shaper_free(fg_shaper *shaper);
/* Gives each shaper the reader's records and, once the capture has `ended`, waits for what is still
 * held. Returns true if it stopped early, for the caller to empty the outputs and the agents' cut
 * logs. */
bool fg_shaper_run(fg_shaper *const *shapers, unsigned count, fg_reader *reader, bool ended);
/* Writes the index of each agent that has cut since the last call, in order. Returns how many. */
uint32_t fg_shaper_take_cutters(fg_shaper *shaper, uint32_t *indices);
const fg_shaper_totals *fg_shaper_get_totals(const fg_shaper *shaper);
