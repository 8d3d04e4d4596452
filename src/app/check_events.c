#include "app/check_events.h"

#include "feeds/events/sources.h"
#include "monitor/monitor.h"

#include <stdlib.h>

static size_t listing_count(const struct events_check *check)
{
    return check->view && check->listings ? check->view->engine_count : 0;
}

static void on_answered(void *owner)
{
    struct events_check *check = owner;
    if (--check->pending == 0)
        alarm_set(check->ending, 0);
}

void events_check_start(struct events_check *check, const struct control *control,
                        struct alarm *ending)
{
    const struct options *options = check->options = control->options;
    check->ending = ending;
    if (options->finds_events || !kv_sources_given(options))
        check->view = fleet_view(control->fleet);
    if (check->view)
        check->listings = calloc(check->view->engine_count + 1, sizeof *check->listings);

    for (size_t i = 0; i < listing_count(check); i++) {
        const struct engine *engine = check->view->engines[i];
        check->listings[i] = (struct kv_listing){engine, on_answered, check};
        if (engine->healthy && !kv_source_of(options, &engine->url).endpoints.data)
            check->pending += kv_listing_ask(&check->listings[i], &control->monitor->pool, options);
    }
    if (check->pending == 0)
        alarm_set(ending, 0);
}

/* Returns whether the engine's events can be followed. */
static bool write_obstacle(const struct events_check *check, const struct kv_listing *listing,
                           struct buffer *out)
{
    const char *url = listing->engine->url.text;
    if (listing->endpoints.length == 0) {
        bool was_asked = listing->obstacle.message[0] != '\0';
        if (listing->publishes || (check->options->finds_events && was_asked))
            buffer_printf(out, "--kv-events cannot follow %s: %s.\n", url,
                          listing->obstacle.message);
        return false;
    }

    for (size_t i = 0; i < listing_count(check); i++) {
        if (kv_listings_clash(listing, &check->listings[i])) {
            buffer_printf(out, "--kv-events cannot follow %s: %s lists the same endpoint.\n", url,
                          check->listings[i].engine->url.text);
            return false;
        }
    }
    return true;
}

void events_check_write(const struct events_check *check, struct buffer *out)
{
    size_t followed = 0;
    for (size_t i = 0; i < listing_count(check); i++)
        followed += write_obstacle(check, &check->listings[i], out);

    if (check->options->finds_events)
        buffer_printf(out, "--kv-events finds the KV events of %zu of %zu engines.\n", followed,
                      listing_count(check));
    else if (followed > 0)
        buffer_printf(out,
                      "Add --kv-events to route by what the caches really hold: %zu of %zu engines "
                      "publish KV events.\n",
                      followed, listing_count(check));
}

void events_check_stop(struct events_check *check)
{
    for (size_t i = 0; i < listing_count(check); i++)
        kv_listing_free(&check->listings[i]);
    free(check->listings);
    fleet_view_release(check->view);
}
