#include "hostagent/pin/preload/messages.h"

#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hostagent/pin/preload/hash.h"

#define MAX_REASONS 32 /* a process says no more than this many different ones */

bool fg_pin_fail(fg_pin_reason *why, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(why->text, sizeof why->text, format, values);
    va_end(values);
    return false;
}

void fg_pin_say(const char *format, ...)
{
    char text[1024], host[HOST_NAME_MAX + 1] = "";
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    /* A reason may quote the environment, which must not reach the terminal as control codes. */
    for (char *letter = text; *letter; letter++)
        if (*letter < ' ' || *letter > '~')
            *letter = '?';
    gethostname(host, sizeof host - 1);
    dprintf(STDERR_FILENO, "flowgap pin [%s:%d]: %s\n", host, getpid(), text);
}

bool fg_pin_verbose(void)
{
    const char *setting = secure_getenv("FLOWGAP_PIN_VERBOSE");
    return setting && *setting && strcmp(setting, "0");
}

bool fg_pin_is_news(const fg_pin_reason *why)
{
    static _Atomic uint64_t said[MAX_REASONS];
    uint64_t hash = fg_pin_hash(why->text, strlen(why->text));
    for (size_t i = 0; i < MAX_REASONS; i++) {
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&said[i], &found, hash))
            return true;
        if (found == hash)
            break;
    }
    return false;
}

static bool is_ipv4(const fg_deal_address *address)
{
    static const uint8_t mapped[12] = {[10] = 0xff, [11] = 0xff};
    return !memcmp(address->bytes, mapped, sizeof mapped);
}

fg_pin_address_text fg_pin_describe(const fg_deal_address *address)
{
    static const fg_deal_address silent;
    fg_pin_address_text written = {"*"};
    if (is_ipv4(address))
        inet_ntop(AF_INET, address->bytes + 12, written.text, sizeof written.text);
    else if (memcmp(address, &silent, sizeof silent))
        inet_ntop(AF_INET6, address->bytes, written.text, sizeof written.text);
    return written;
}
