#include "control/static_fleet.h"

#include "control/ranks.h"
#include "control/roster.h"

/* NULL means that `problem` is set. */
static struct engine *add(const struct control *control, const char *text, unsigned roles,
                          struct problem *problem)
{
    struct url url;
    if (!url_parse(slice_of(text), &url, problem))
        return NULL;

    struct engine *engine = roster_join(control, &url, SOURCE_OPTIONS, problem);
    if (engine)
        engine->roles = (engine->roles & ~(1U << ROLE_WHOLE)) | roles;
    return engine;
}

static bool add_all(const struct control *control, const struct strings *urls, enum role role,
                    struct problem *problem)
{
    for (size_t i = 0; i < urls->count; i++) {
        if (!add(control, urls->items[i], 1U << role, problem))
            return false;
    }
    return true;
}

static bool add_prefill_engines(const struct control *control, struct problem *problem)
{
    const struct strings *words = &control->options->prefill_urls;
    struct engine *engine = NULL;

    for (size_t i = 0; i < words->count; i++) {
        struct slice word = slice_of(words->items[i]);
        uint64_t port = 0;
        if (engine && (slice_is_caseless(word, "none") || slice_to_unsigned(word, &port))) {
            if (port > UINT16_MAX)
                return problem_set(problem, "--prefill: %s is not a port", word.data);
            engine->bootstrap_port = (uint16_t)port;
            engine = NULL;
            continue;
        }
        engine = add(control, word.data, 1U << ROLE_PREFILL, problem);
        if (!engine)
            return problem_set(problem, "--prefill: %s", problem->message);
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

static bool add_backends(const struct control *control, struct problem *problem)
{
    const struct options *options = control->options;
    for (size_t i = 0; i < options->static_backends.count; i++) {
        struct engine *engine =
            add(control, options->static_backends.items[i], roles_by_label(options, i), problem);
        if (!engine ||
            !fleet_declare_model(engine, slice_of(options->static_models.items[i]), problem))
            return false;
    }
    return true;
}

static bool start(const struct control *control, void **state, struct problem *problem)
{
    (void)state;
    const struct options *options = control->options;
    return engine_ranks_check(options, problem) && add_backends(control, problem) &&
           add_all(control, &options->worker_urls, ROLE_WHOLE, problem) &&
           add_prefill_engines(control, problem) &&
           add_all(control, &options->decode_urls, ROLE_DECODE, problem);
}

const struct control_part static_fleet_part = {start, NULL};
