#include "hostagent/pin/preload/choose.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hostagent/pin/preload/path_map.h"
#include "hostagent/pin/preload/settings.h"

/* Too large for the stack of a thread that is not ours. */
typedef struct {
    fg_pin_settings settings;
    fg_pin_map map;
    uint16_t order[FG_DEAL_MAX_PATHS];
} workspace;

static bool crosses(const fg_deal_path *path, const fg_deal_address link[2])
{
    const fg_deal_address reversed[2] = {link[1], link[0]};
    for (size_t hop = 0; hop + 1 < FG_DEAL_MAX_HOPS; hop++)
        if (!memcmp(&path->hops[hop], link, sizeof reversed) ||
            !memcmp(&path->hops[hop], reversed, sizeof reversed))
            return true;
    return false;
}

/* Fills in the order of the paths that are not avoided, and returns their number. */
static size_t order_paths(workspace *work)
{
    const fg_pin_settings *avoid = &work->settings;
    size_t kept = 0, count = fg_deal_order(work->map.paths, work->map.head.path_count, avoid->hops,
                                           avoid->hop_count, work->order);
    for (size_t i = 0; i < count; i++) {
        bool avoided = false;
        for (size_t link = 0; link < avoid->link_count; link++)
            avoided |= crosses(&work->map.paths[work->order[i]], avoid->links[link]);
        if (!avoided)
            work->order[kept++] = work->order[i];
    }
    return kept;
}

/* A switch can answer each host from another address, so a wrong one is easy to give. */
static void mention_unused_avoid(const fg_pin_ends *ends)
{
    static const fg_pin_reason unused = {"crosses anything on the avoid list"};
    fg_pin_address_text peer = fg_pin_describe(&ends->peer);
    if (fg_pin_is_news(&unused))
        fg_pin_say("no path to %s %s; 'flowgap paths %s' lists the hops", peer.text, unused.text,
                   peer.text);
}

static bool deal(workspace *work, int folder, const fg_pin_ends *ends,
                 const fg_pin_claimant *claimant, fg_pin_choice *choice, fg_pin_reason *why)
{
    const fg_pin_map *map = &work->map;
    if (!map->head.path_count) {
        *why = map->head.problem;
        return false;
    }
    size_t count = choice->path_count = order_paths(work);
    if (!count)
        return fg_pin_fail(why, "every path crosses something on the avoid list");
    if (count == map->head.path_count && work->settings.hop_count + work->settings.link_count)
        mention_unused_avoid(ends);
    uint32_t turn;
    if (!fg_pin_claim_turn(folder, ends, count, claimant, &turn, why))
        return false;
    choice->place = fg_deal_turn(count, &ends->own, &ends->peer, turn);
    choice->path = map->paths[work->order[choice->place]];
    /* The QPs of one path get different ports, since it may have parallel links that look alike. */
    const fg_pin_ports *ports = &map->ports[work->order[choice->place]];
    choice->port = ports->numbers[turn / count % ports->count];
    return true;
}

bool fg_pin_choose(const fg_pin_ends *ends, uint8_t traffic_class, const fg_pin_claimant *claimant,
                   fg_pin_choice *choice, fg_pin_reason *why)
{
    workspace *work = calloc(1, sizeof *work);
    if (!work)
        return fg_pin_fail(why, "out of memory");
    int folder = fg_pin_read_settings(&work->settings, why) ? fg_pin_open_folder(why) : -1;
    bool chosen =
        folder >= 0 &&
        fg_pin_find_paths(folder, ends, traffic_class, work->settings.probe_ms, &work->map, why) &&
        deal(work, folder, ends, claimant, choice, why);
    if (folder >= 0)
        close(folder);
    free(work);
    return chosen;
}
