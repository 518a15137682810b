#include "core/agent/agent.h"

extern const fg_policy fg_hf2t, fg_stepwise, fg_periodic, fg_drain;

static const fg_policy off = {.name = "off"};
static const fg_policy *const policies[] = {&off, &fg_hf2t, &fg_stepwise, &fg_periodic, &fg_drain};

const fg_policy *fg_policy_at(unsigned index)
{
    return policies[index];
}

const char *fg_policy_name(unsigned policy)
{
    return policy < FG_COUNT(policies) ? policies[policy]->name : NULL;
}
