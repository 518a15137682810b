/* What the library says on standard error. */
#pragma once
#include <arpa/inet.h>
#include <stdbool.h>

#include "hostagent/pin/deal.h"

/* Why a step failed, as a clause. */
typedef struct {
    char text[256];
} fg_pin_reason;

typedef struct {
    char text[INET6_ADDRSTRLEN];
} fg_pin_address_text;

/* Fills in the reason, and returns false for the caller to return in turn. */
__attribute__((format(printf, 2, 3))) bool fg_pin_fail(fg_pin_reason *why, const char *format, ...);

/* One line, in one write, so that the lines of a job's ranks do not mix. */
__attribute__((format(printf, 1, 2))) void fg_pin_say(const char *format, ...);

/* Whether FLOWGAP_PIN_VERBOSE asks for a line about every QP. */
bool fg_pin_verbose(void);

/* True the first time that a process meets this reason, so a job with many peers says it once. */
bool fg_pin_is_news(const fg_pin_reason *why);

/* An address of all zeros is a hop that did not answer, and is written "*". */
fg_pin_address_text fg_pin_describe(const fg_deal_address *address);
