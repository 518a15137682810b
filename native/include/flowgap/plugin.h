/* The one header of a policy, a balancer or a congestion control, built in or plugged in. Their
 * hooks are in the headers below, and docs/guides/plugins.md lists what else they may rely on.
 *
 * A plug-in may define FG_PLUGIN_VERSION first, as the version that it was written for. */
#pragma once

#if defined(FG_PLUGIN_VERSION) && FG_PLUGIN_VERSION != 1
#error "this flowgap has version 1 of the plug-in header, and FG_PLUGIN_VERSION asks for another"
#endif

#include <math.h>

#include "core/agent/policy.h"
#include "core/agent/window.h"
#include "core/endpoint/state.h"
#include "core/switch/balancer.h"

/* Begins the declaration, which ends the file. */
#ifdef FG_BUILDING_PLUGIN
#define FG_ALGORITHM(name) const fg_algorithm fg_plugin
#else
#define FG_ALGORITHM(name) const fg_algorithm fg_##name
#endif

/* `owner` is a hook's agent, switch or endpoint, and `index` a place in the declaration. */
#define FG_PARAMETER(owner, index) ((owner)->node.choice.parameters[index])
#define FG_COUNTER(owner, index) ((owner)->node.algorithm_counters[index])

/* A policy's state for a flow, or a congestion control's for a QP. It starts as zeros. */
#define FG_STATE(type, holder)                                                                     \
    ({                                                                                             \
        _Static_assert(sizeof(type) <= sizeof((holder)->state), "the state is too large");         \
        (type *)(holder)->state;                                                                   \
    })
