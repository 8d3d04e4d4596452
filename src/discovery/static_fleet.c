/*
 * After a reload, an engine that is still named stays the object that it was, with its load and its
 * cache credit. The others leave once the newcomers have been probed, so that there is no gap.
 */
#include "discovery/static_fleet.h"

#include "base/log.h"
#include "discovery/roster.h"
#include "monitor/monitor.h"
#include "monitor/ranks.h"

#include <stdlib.h>

static const double handover_timeout_s = 2;
static const double handover_check_s = 0.02;

struct static_fleet {
    const struct control *control;
    struct alarm *handover;
    double deadline_s;

    /* Held until the handover ends. The first are those of --static-backends, entry by entry. */
    size_t count;
    struct engine *named[];
};

static bool is_among(struct engine *const *engines, size_t count, const struct engine *engine)
{
    for (size_t i = 0; i < count; i++) {
        if (engines[i] == engine)
            return true;
    }
    return false;
}

/* NULL means that `problem` is set. */
static struct engine *add(struct static_fleet *fleet, const char *text, unsigned roles,
                          struct problem *problem)
{
    struct url url;
    struct slice address = slice_of(text);
    url_cut_rank(&address); /* ranks.c reads that. */
    if (!url_parse(address, &url, problem))
        return NULL;
    struct engine *engine = roster_join(fleet->control, &url, SOURCE_OPTIONS, problem);
    if (!engine)
        return NULL;

    if (is_among(fleet->named, fleet->count, engine)) {
        engine_set_roles(engine, engine->roles | roles);
    } else {
        engine_set_roles(engine, roles);
        engine->bootstrap_port = 0;
    }
    fleet->named[fleet->count++] = engine_retain(engine);
    return engine;
}

static bool add_all(struct static_fleet *fleet, const struct strings *urls, enum role role,
                    struct problem *problem)
{
    for (size_t i = 0; i < urls->count; i++) {
        if (!add(fleet, urls->items[i], 1U << role, problem))
            return false;
    }
    return true;
}

/* A word of --prefill is a URL, unless it follows one and is a number or 'none'. */
static bool read_port(const struct strings *words, size_t position, uint64_t *port)
{
    struct slice word = position < words->count ? slice_of(words->items[position]) : NO_SLICE;
    *port = 0;
    return slice_is_caseless(word, "none") || slice_to_unsigned(word, port);
}

static bool add_prefill_engines(struct static_fleet *fleet, struct problem *problem)
{
    const struct strings *words = &fleet->control->options->prefill_urls;
    for (size_t i = 0; i < words->count; i++) {
        struct engine *engine = add(fleet, words->items[i], 1U << ROLE_PREFILL, problem);
        if (!engine)
            return problem_set(problem, "--prefill: %s", problem->message);

        uint64_t port;
        if (!read_port(words, i + 1, &port))
            continue;
        if (port > UINT16_MAX)
            return problem_set(problem, "--prefill: %s is not a port", words->items[i + 1]);
        engine->bootstrap_port = (uint16_t)port;
        i++;
    }
    return true;
}

static unsigned roles_by_label(const struct options *options, size_t position)
{
    if (!options->split)
        return 1U << ROLE_WHOLE;
    const char *label =
        options->static_labels.count > 0 ? options->static_labels.items[position] : "default";
    if (strings_contain(&options->prefill_labels, label))
        return 1U << ROLE_PREFILL;
    return strings_contain(&options->decode_labels, label) ? 1U << ROLE_DECODE : 0;
}

static bool withdraw_old_models(const struct static_fleet *fleet, struct problem *problem)
{
    const char **names = calloc(fleet->count + 1, sizeof *names);
    if (!names)
        return problem_set(problem, "out of memory");

    for (size_t first = 0; first < fleet->count; first++) {
        struct engine *engine = fleet->named[first];
        if (is_among(fleet->named, first, engine))
            continue;
        size_t count = 0;
        for (size_t i = first; i < fleet->count; i++) {
            if (fleet->named[i] == engine)
                names[count++] = fleet->control->options->static_models.items[i];
        }
        fleet_keep_models(engine, names, count);
    }
    free(names);
    return true;
}

static bool add_backends(struct static_fleet *fleet, struct problem *problem)
{
    const struct options *options = fleet->control->options;
    for (size_t i = 0; i < options->static_backends.count; i++) {
        struct engine *engine =
            add(fleet, options->static_backends.items[i], roles_by_label(options, i), problem);
        if (!engine)
            return false;
        if (!fleet_declare_model(engine, slice_of(options->static_models.items[i]), problem))
            return problem_set(problem, "--static-models: %s", problem->message);
    }
    return withdraw_old_models(fleet, problem);
}

/* Returns false if memory ran out. */
static bool dismiss_unnamed(const struct static_fleet *fleet, bool spares_healthy)
{
    struct fleet_view *view = fleet_view(fleet->control->fleet);
    if (!view)
        return false;
    for (size_t i = 0; i < view->engine_count; i++) {
        struct engine *engine = view->engines[i];
        if (!(engine->sources & 1U << SOURCE_OPTIONS) || (spares_healthy && engine->healthy) ||
            is_among(fleet->named, fleet->count, engine))
            continue;
        log_info("engine %s is no longer named in the settings", engine->url.text);
        if (engine->sources != 1U << SOURCE_OPTIONS)
            fleet_keep_models(engine, NULL, 0);
        roster_leave(fleet->control, engine, SOURCE_OPTIONS);
    }
    fleet_view_release(view);
    return true;
}

static void release_named(struct static_fleet *fleet)
{
    while (fleet->count > 0)
        engine_release(fleet->named[--fleet->count]);
}

static void hand_over(void *owner)
{
    struct static_fleet *fleet = owner;
    const struct control *control = fleet->control;
    bool is_due =
        control->monitor->first_runs_pending == 0 || loop_now_s(control->loop) >= fleet->deadline_s;
    if (is_due && dismiss_unnamed(fleet, false))
        release_named(fleet);
    else
        alarm_set(fleet->handover, handover_check_s);
}

static bool start(const struct control *control, void **state, struct problem *problem)
{
    const struct options *options = control->options;
    size_t count = options->static_backends.count + options->worker_urls.count +
                   options->prefill_urls.count + options->decode_urls.count;
    struct static_fleet *fleet = *state =
        calloc(1, sizeof *fleet + count * sizeof(struct engine *));
    if (fleet)
        fleet->handover = alarm_create(control->loop, hand_over, fleet);
    if (!fleet || !fleet->handover)
        return problem_set(problem, "out of memory");

    fleet->control = control;
    fleet->deadline_s = loop_now_s(control->loop) + handover_timeout_s;
    if (!add_backends(fleet, problem) ||
        !add_all(fleet, &options->worker_urls, ROLE_WHOLE, problem) ||
        !add_prefill_engines(fleet, problem) ||
        !add_all(fleet, &options->decode_urls, ROLE_DECODE, problem))
        return false;

    /* Among those that go at once are the newcomers of a reload that has just been undone. */
    dismiss_unnamed(fleet, true);
    alarm_set(fleet->handover, 0);
    return true;
}

static void stop(void *state)
{
    struct static_fleet *fleet = state;
    alarm_destroy(fleet->handover);
    release_named(fleet);
    free(fleet);
}

static const enum option restarts_on[] = {
    OPTION_worker_urls,  OPTION_static_backends, OPTION_static_models,  OPTION_static_labels,
    OPTION_prefill_urls, OPTION_decode_urls,     OPTION_prefill_labels, OPTION_decode_labels,
    OPTION_policy,       OPTION_split_vllm,      OPTION_split_sglang,   OPTION_COUNT,
};

const struct control_part static_fleet_part = {start, stop, engine_ranks_check, restarts_on,
                                               .finds_engines = true};
