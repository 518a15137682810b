/* How a node or a plug-in says what it has decided about a flow, and why:
 *
 *     FG_NOTE(agent, flow, "The agent moves the flow, because its RTT is %.1f us.", rtt / 1e3);
 *
 * The line goes into the list that `flowgap explain` prints, if that is the flow which it watches.
 * In any other run a note costs one branch, and its arguments are not evaluated. */
#pragma once
#include "native/include/journal.h"

#define FG_COLD __attribute__((cold))

struct fg_flow;
struct fg_partner;
struct fg_transit;
struct fg_switch_flow;
struct fg_congestion;

/* Each of these tells whether its subject belongs to the flow that the node's journal watches. */
FG_COLD bool fg_journal_has_qp(const fg_node *node, const fg_address *src, const fg_address *dst,
                               uint32_t dst_qp);
FG_COLD bool fg_journal_has_packet(const fg_node *node, const fg_packet *packet);
FG_COLD bool fg_journal_has_flow(const fg_node *node, const struct fg_flow *flow);
FG_COLD bool fg_journal_has_partner(const fg_node *node, const struct fg_partner *partner);
FG_COLD bool fg_journal_has_transit(const fg_node *node, const struct fg_transit *transit);
FG_COLD bool fg_journal_has_switch_flow(const fg_node *node, const struct fg_switch_flow *flow);
FG_COLD bool fg_journal_has_congestion(const fg_node *node, const struct fg_congestion *qp);

FG_COLD __attribute__((format(printf, 2, 3))) void fg_journal_printf(fg_journal *journal,
                                                                     const char *format, ...);

/* `owner` is a hook's agent, switch or endpoint. `subject` is a packet, a policy's flow or partner,
 * a balancer's transit or flow, or a congestion control's QP. */
#define FG_IS_WATCHED(owner, subject)                                                              \
    (__builtin_expect((owner)->node.journal != NULL, 0) &&                                         \
     _Generic((const __typeof__(*(subject)) *)0,                                                   \
         const fg_packet *: fg_journal_has_packet,                                                 \
         const struct fg_flow *: fg_journal_has_flow,                                              \
         const struct fg_partner *: fg_journal_has_partner,                                        \
         const struct fg_transit *: fg_journal_has_transit,                                        \
         const struct fg_switch_flow *: fg_journal_has_switch_flow,                                \
         const struct fg_congestion *: fg_journal_has_congestion)(&(owner)->node, (subject)))

/* The rest of the arguments are those of printf. */
#define FG_NOTE(owner, subject, ...)                                                               \
    (FG_IS_WATCHED(owner, subject) ? fg_journal_printf((owner)->node.journal, __VA_ARGS__)         \
                                   : (void)0)
