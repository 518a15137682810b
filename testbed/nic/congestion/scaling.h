/* Scales published constants to the fabric in use. The papers chose them for links of 100 Gb/s,
 * and for the base RTT of a leaf-spine or a fat tree with 1 us per link, which is 8 to 13 us. */
#pragma once
#include "testbed/nic/core/congestion.h"

enum {
    FG_SHORTEST_PUBLISHED_RTT = 8000,
    FG_LONGEST_PUBLISHED_RTT = 13000,
};

/* What a published rate is multiplied by. */
static inline double fg_rate_scale(const fg_endpoint *endpoint)
{
    return (double)endpoint->line_rate / 100e9;
}

/* What a published time is multiplied by. */
static inline double fg_time_scale(const fg_endpoint *endpoint)
{
    double rtt = (double)endpoint->round_trip;
    return rtt / fmin(fmax(rtt, FG_SHORTEST_PUBLISHED_RTT), FG_LONGEST_PUBLISHED_RTT);
}

/* A parameter that is declared with a default of -1, for "not set". */
static inline double fg_parameter_or(const fg_endpoint *endpoint, unsigned index, double otherwise)
{
    return FG_PARAMETER(endpoint, index) < 0 ? otherwise : FG_PARAMETER(endpoint, index);
}

static inline double fg_rate_or(const fg_endpoint *endpoint, unsigned index, double published)
{
    return fg_parameter_or(endpoint, index, published * fg_rate_scale(endpoint));
}

static inline double fg_time_or(const fg_endpoint *endpoint, unsigned index, double published)
{
    return fg_parameter_or(endpoint, index, published * fg_time_scale(endpoint));
}

/* Sets the QP's rate, clamped between the parameter with index `min_rate` and the line rate. */
static inline void fg_set_rate(const fg_endpoint *endpoint, fg_congestion *qp, double rate,
                               unsigned min_rate)
{
    rate = fmax(rate, fg_rate_or(endpoint, min_rate, 1e9));
    qp->rate = (uint64_t)fmax(fmin(rate, (double)endpoint->line_rate), 1);
}

#define FG_MIN_RATE_PARAMETER                                                                      \
    {"min_rate", FG_RATE,                                                                          \
     -1,         1,                                                                                \
     INFINITY,   "The lowest rate to which a QP is cut. The default is 1% of the line rate."}
