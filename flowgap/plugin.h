/* The one header that a plug-in includes: a policy, a balancer or a congestion control. Their
 * hooks are in the headers below, and docs/reference/plugins.md lists what else they may rely on.
 *
 * A plug-in may define FG_PLUGIN_VERSION first, as the version that it was written for. */
#pragma once

#if defined(FG_PLUGIN_VERSION) && FG_PLUGIN_VERSION != 1
#error "this flowgap has version 1 of the plug-in header, and FG_PLUGIN_VERSION asks for another"
#endif

#include "hostagent/core/policy.h"
#include "softswitch/core/balancer.h"
#include "testbed/nic/core/congestion.h"
