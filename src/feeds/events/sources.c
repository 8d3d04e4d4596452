#include "feeds/events/sources.h"

#include <stdio.h>
#include <sys/un.h>

bool kv_sources_given(const struct options *options)
{
    return options->finds_events || options->event_sources.count || options->event_port ||
           options->event_bind;
}

uint32_t kv_list_count(struct slice list)
{
    uint32_t count = 0;
    for (; list.data; count++)
        slice_cut(&list, ',');
    return count;
}

struct slice kv_list_item(struct slice list, uint32_t rank)
{
    for (; list.data && rank > 0; rank--)
        slice_cut(&list, ',');
    return list.data ? slice_cut(&list, ',') : NO_SLICE;
}

/* Splits URL=LIST. */
static bool split(const char *setting, struct url *engine, struct slice *list,
                  struct problem *problem)
{
    *list = slice_of(setting);
    return url_parse(slice_cut(list, '='), engine, problem);
}

static struct slice find_list(const struct strings *settings, const struct url *engine)
{
    for (size_t i = 0; i < settings->count; i++) {
        struct url url;
        struct slice list;
        struct problem unused;
        if (split(settings->items[i], &url, &list, &unused) && strcmp(url.text, engine->text) == 0)
            return list;
    }
    return NO_SLICE;
}

struct kv_source kv_source_of(const struct options *options, const struct url *engine)
{
    return (struct kv_source){
        .endpoints = find_list(&options->event_sources, engine),
        .replay_endpoints = find_list(&options->event_replay_sources, engine),
        .topics = find_list(&options->event_topics, engine),
    };
}

struct kv_endpoint kv_endpoint_of(struct slice list, int64_t port, const struct url *engine,
                                  uint32_t rank)
{
    struct kv_endpoint endpoint = {""};
    if (list.data) {
        struct slice item = kv_list_item(list, rank);
        snprintf(endpoint.text, sizeof endpoint.text, "%.*s", SLICE_PRINT(item));
    } else if (port && port + rank <= UINT16_MAX) {
        snprintf(endpoint.text, sizeof endpoint.text, "tcp://%s:%d", url_bracket(engine->host).text,
                 (int)(port + rank));
    }
    return endpoint;
}

static const char *endpoint_fault(struct slice endpoint)
{
    if (slice_skip(&endpoint, "ipc://")) {
        bool fits = endpoint.length > 0 && endpoint.length < sizeof(struct sockaddr_un){0}.sun_path;
        return fits ? NULL : "has a path that is empty or too long";
    }
    if (!slice_skip(&endpoint, "tcp://"))
        return "does not start with tcp:// or ipc://";
    if (slice_starts_with(endpoint, "*"))
        return "is what the engine binds; give its host in place of the *";

    char text[sizeof(struct kv_endpoint)];
    struct url url;
    struct problem unused;
    snprintf(text, sizeof text, "http://%.*s", SLICE_PRINT(endpoint));
    bool usable = url_parse(slice_of(text), &url, &unused) && slice_is(endpoint, url.authority) &&
                  strchr(url.authority, ':') && !slice_ends_with(endpoint, "]");
    return usable ? NULL : "is not tcp://HOST:PORT, with a port from 1 to 65535";
}

static const char *topic_fault(struct slice topic)
{
    return topic.length ? NULL : "is not a topic";
}

static bool check_flag(const char *flag, const struct strings *settings,
                       const char *(*fault_of)(struct slice item), struct problem *problem)
{
    for (size_t i = 0; i < settings->count; i++) {
        struct url engine;
        struct slice list;
        struct problem cause;
        if (!split(settings->items[i], &engine, &list, &cause))
            return problem_set(problem, "%s: %s", flag, cause.message);
        if (!list.data)
            return problem_set(problem, "%s: %s is not followed by = and a value", flag,
                               engine.text);
        if (find_list(settings, &engine).data != list.data)
            return problem_set(problem, "%s names %s twice; list its ranks with commas", flag,
                               engine.text);
        if (kv_list_count(list) > KV_RANKS_MAX)
            return problem_set(problem, "%s lists more than %d ranks", flag, KV_RANKS_MAX);

        while (list.data) {
            struct slice item = slice_cut(&list, ',');
            if (fault_of(item))
                return problem_set(problem, "%s: '%.*s' %s", flag, SLICE_PRINT(item),
                                   fault_of(item));
        }
    }
    return true;
}

/* Replay endpoints and topics are of use only beside a way to get that engine's live events. */
static bool check_companion(const struct options *options, const char *flag,
                            const struct strings *settings, bool one_serves_all,
                            struct problem *problem)
{
    for (size_t i = 0; i < settings->count; i++) {
        struct url engine;
        struct slice list;
        if (!split(settings->items[i], &engine, &list, problem))
            return false;

        uint32_t ranks = kv_list_count(find_list(&options->event_sources, &engine));
        uint32_t count = kv_list_count(list);
        if (ranks == 0 && !options->event_port && !options->event_bind)
            return problem_set(problem,
                               "%s for %s needs --kv-event-source, --kv-event-port or "
                               "--kv-event-bind",
                               flag, engine.text);
        if (ranks > 0 && count != ranks && !(count == 1 && one_serves_all))
            return problem_set(problem, "%s and --kv-event-source list %u and %u ranks for %s",
                               flag, count, ranks, engine.text);
    }
    return true;
}

bool kv_sources_check(const struct options *options, struct problem *problem)
{
    const char *replay_flag = "--kv-event-replay-source";
    const char *topic_flag = "--kv-event-topic";
    if (options->finds_events && (options->event_port || options->event_bind))
        return problem_set(problem,
                           "--kv-events and %s are two ways to reach every engine's "
                           "events; give one of them",
                           options->event_port ? "--kv-event-port" : "--kv-event-bind");
    if (options->finds_events && options->event_replay_port)
        return problem_set(problem, "--kv-events learns each engine's replay port, so leave out "
                                    "--kv-event-replay-port");
    if (options->event_replay_port && !kv_sources_given(options))
        return problem_set(problem, "--kv-event-replay-port needs --kv-event-port, "
                                    "--kv-event-source or --kv-event-bind");
    if (options->event_port && options->event_port == options->event_replay_port)
        return problem_set(problem, "--kv-event-port and --kv-event-replay-port must differ");
    struct slice bound = slice_of(options->event_bind);
    if (bound.data && !slice_starts_with(bound, "tcp://") && !slice_starts_with(bound, "ipc://"))
        return problem_set(problem,
                           "--kv-event-bind cannot be '%s': write tcp://HOST:PORT or "
                           "ipc://PATH",
                           options->event_bind);

    return check_flag("--kv-event-source", &options->event_sources, endpoint_fault, problem) &&
           check_flag(replay_flag, &options->event_replay_sources, endpoint_fault, problem) &&
           check_flag(topic_flag, &options->event_topics, topic_fault, problem) &&
           check_companion(options, replay_flag, &options->event_replay_sources, false, problem) &&
           check_companion(options, topic_flag, &options->event_topics, true, problem);
}
