#include "hostagent/pin/preload/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The connection manager waits about 4 s for a reply before it asks again (CMA_CM_RESPONSE_TIMEOUT
 * in Linux's cma.c), and the far end may be probing meanwhile. */
#define DEFAULT_PROBE_MS 2000
#define MAX_PROBE_MS 60000
#define SEPARATORS ", \t\r\n"

static bool read_probe_time(const char *text, fg_pin_settings *settings, fg_pin_reason *why)
{
    char *end = "";
    long milliseconds = text && *text ? strtol(text, &end, 10) : DEFAULT_PROBE_MS;
    if (*end || milliseconds < 1 || milliseconds > MAX_PROBE_MS)
        return fg_pin_fail(why, "FLOWGAP_PIN_PROBE_MS is '%.40s', but must be from 1 to %d ms",
                           text, MAX_PROBE_MS);
    settings->probe_ms = (uint32_t)milliseconds;
    return true;
}

static bool read_address(const char *start, const char *end, fg_deal_address *address)
{
    char text[INET6_ADDRSTRLEN];
    *address = (fg_deal_address){{[10] = 0xff, [11] = 0xff}};
    return snprintf(text, sizeof text, "%.*s", (int)(end - start), start) < (int)sizeof text &&
           (inet_pton(AF_INET, text, address->bytes + 12) || inet_pton(AF_INET6, text, address));
}

static bool read_avoided(const char *start, const char *end, fg_pin_settings *settings)
{
    const char *dash = memchr(start, '-', (size_t)(end - start));
    if (!dash)
        return read_address(start, end, &settings->hops[settings->hop_count++]);
    fg_deal_address *link = settings->links[settings->link_count++];
    return read_address(start, dash, &link[0]) && read_address(dash + 1, end, &link[1]);
}

bool fg_pin_read_settings(fg_pin_settings *settings, fg_pin_reason *why)
{
    const char *text = secure_getenv("FLOWGAP_PIN_AVOID");
    while (text && *(text += strspn(text, SEPARATORS))) {
        size_t length = strcspn(text, SEPARATORS);
        if (settings->hop_count + settings->link_count == FG_PIN_MAX_AVOIDED)
            return fg_pin_fail(why, "FLOWGAP_PIN_AVOID has more than %d entries",
                               FG_PIN_MAX_AVOIDED);
        if (!read_avoided(text, text + length, settings))
            return fg_pin_fail(why,
                               "FLOWGAP_PIN_AVOID has '%.*s', which is neither an IP address nor "
                               "two addresses joined by '-'",
                               length < 100 ? (int)length : 100, text);
        text += length;
    }
    return read_probe_time(secure_getenv("FLOWGAP_PIN_PROBE_MS"), settings, why);
}
