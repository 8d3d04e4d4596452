/* Each name is looked up on its own schedule. A failed lookup leaves the last answer standing. */
#include "discovery/dns_fleet.h"

#include "base/clock.h"
#include "base/log.h"
#include "discovery/discovery.h"
#include "discovery/roster.h"
#include "monitor/monitor.h"
#include "net/resolver.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

static const double lookup_poll_s = 0.01;

struct engines {
    struct engine **items; /* Each with a reference. */
    size_t count;
};

struct name {
    struct dns_fleet *dns;
    struct url url;
    enum role role;
    struct alarm *alarm;
    struct engines engines;
    uint64_t digest; /* A hash of the addresses behind `engines`, or zero if they are unknown. */
    double synced_s;
    bool was_tried;
    bool has_answer;
    bool is_failing;
};

struct dns_fleet {
    const struct control *control;
    size_t count;
    size_t unanswered;
    struct name names[];
};

static void release_engines(struct engines engines)
{
    for (size_t i = 0; i < engines.count; i++)
        engine_release(engines.items[i]);
    free(engines.items);
}

/* Zero if no name has its address. */
static unsigned roles_of(const struct dns_fleet *dns, const struct engine *engine)
{
    unsigned roles = 0;
    for (const struct name *name = dns->names; name < dns->names + dns->count; name++) {
        for (size_t i = 0; i < name->engines.count; i++)
            roles |= name->engines.items[i] == engine ? 1U << name->role : 0;
    }
    return roles;
}

static bool is_named(const void *dns, const struct engine *engine)
{
    return roles_of(dns, engine) != 0;
}

static void settle(const struct dns_fleet *dns, struct engines engines)
{
    for (size_t i = 0; i < engines.count; i++) {
        struct engine *engine = engines.items[i];
        unsigned roles = roles_of(dns, engine);
        if (roles == 0) {
            log_info("engine %s is no longer in DNS, and leaves the fleet", engine->url.text);
            roster_leave(dns->control, engine, SOURCE_NAMES);
        } else if (engine->sources == 1U << SOURCE_NAMES) {
            engine_set_roles(engine, roles);
        }
    }
}

static struct engine *join(const struct name *name, const union address *address,
                           struct problem *problem)
{
    bool is_six = address->any.sa_family == AF_INET6;
    const void *bytes = is_six ? (const void *)&address->six.sin6_addr : &address->four.sin_addr;
    char host[INET6_ADDRSTRLEN] = "";
    inet_ntop(address->any.sa_family, bytes, host, sizeof host);

    struct url url;
    char text[sizeof url.text];
    snprintf(text, sizeof text, "%s://%s:%u%s", name->url.tls ? "https" : "http",
             url_bracket(host).text, name->url.port, name->url.path);
    return url_parse(slice_of(text), &url, problem)
               ? roster_join(name->dns->control, &url, SOURCE_NAMES, problem)
               : NULL;
}

/* Servers rotate their answers, so order plays no part. */
static uint64_t digest_addresses(const union address *addresses, size_t count)
{
    uint64_t digest = 1;
    for (size_t i = 0; i < count; i++)
        digest += hash_bytes((struct slice){(const char *)&addresses[i], sizeof *addresses}, 0);
    return digest;
}

static bool take_answer(struct name *name, const struct buffer *answer, struct problem *problem)
{
    const union address *addresses = (const void *)answer->data;
    size_t count = answer->length / sizeof *addresses;
    uint64_t digest = digest_addresses(addresses, count);
    if (digest == name->digest)
        return true;

    struct engines fresh = {calloc(count + 1, sizeof(struct engine *)), 0};
    if (!fresh.items)
        return problem_set(problem, "out of memory");

    /* A pod with an address of each family is still one engine. */
    bool whole = true;
    for (size_t i = 0; i < count; i++) {
        if (addresses[i].any.sa_family != addresses[0].any.sa_family)
            continue;
        struct engine *engine = join(name, &addresses[i], problem);
        whole &= engine != NULL;
        if (engine)
            fresh.items[fresh.count++] = engine_retain(engine);
    }
    log_info("DNS gives %zu engines for %s", fresh.count, name->url.text);

    struct engines stale = name->engines;
    name->engines = fresh;
    name->digest = whole ? digest : 0;
    settle(name->dns, fresh);
    settle(name->dns, stale);
    release_engines(stale);
    return whole;
}

static void note_success(struct name *name)
{
    struct dns_fleet *dns = name->dns;
    name->synced_s = clock_now_s();
    double oldest_s = name->synced_s;
    for (size_t i = 0; i < dns->count; i++)
        oldest_s = MIN(oldest_s, dns->names[i].synced_s);

    /* Only now is it known which of the engines from before a reload have gone. */
    if (!name->has_answer && --dns->unanswered == 0)
        roster_keep_only(dns->control, SOURCE_NAMES, is_named, dns);
    if (dns->unanswered == 0)
        discovery_set_synced(DISCOVERED_NAMES, oldest_s);
    name->has_answer = true;
    name->is_failing = false;
}

static void note_failure(struct name *name, const char *cause, const char *explanation)
{
    metrics_count(METRIC_DISCOVERY_ERRORS, LABELS(discovered_word(DISCOVERED_NAMES), cause));
    if (!name->is_failing)
        log_warning("cannot follow %s in DNS: %s", name->url.host, explanation);
    name->is_failing = true;
}

static void release_opening(struct name *name)
{
    if (!name->was_tried)
        monitor_release(name->dns->control->monitor);
    name->was_tried = true;
}

static void look_up(void *owner)
{
    struct name *name = owner;
    struct buffer answer = {0};
    const char *fault;
    if (!resolve_all(name->url.host, &answer, &fault)) {
        alarm_set(name->alarm, lookup_poll_s);
        return;
    }

    struct problem problem;
    if (fault)
        note_failure(name, "resolve", fault);
    else if (!take_answer(name, &answer, &problem))
        note_failure(name, "full", problem.message);
    else
        note_success(name);
    buffer_free(&answer);
    release_opening(name);
    alarm_set(name->alarm, name->dns->control->options->dns_interval_s);
}

static bool add_names(struct dns_fleet *dns, const struct strings *urls, enum role role,
                      struct problem *problem)
{
    for (size_t i = 0; i < urls->count; i++) {
        struct name *name = &dns->names[dns->count];
        *name = (struct name){.dns = dns, .role = role, .synced_s = clock_now_s()};
        if (!url_parse(slice_of(urls->items[i]), &name->url, problem))
            return false;
        name->alarm = alarm_create(dns->control->loop, look_up, name);
        if (!name->alarm)
            return problem_set(problem, "out of memory");

        alarm_set(name->alarm, 0);
        monitor_hold(dns->control->monitor);
        dns->unanswered = ++dns->count;
    }
    return true;
}

static bool start(const struct control *control, void **state, struct problem *problem)
{
    const struct options *options = control->options;
    size_t count =
        options->dns_urls.count + options->dns_prefill_urls.count + options->dns_decode_urls.count;
    if (count == 0) {
        roster_keep_only(control, SOURCE_NAMES, NULL, NULL);
        return true;
    }

    struct dns_fleet *dns = *state = calloc(1, sizeof *dns + count * sizeof(struct name));
    if (!dns)
        return problem_set(problem, "out of memory");
    dns->control = control;
    discovery_begin(DISCOVERED_NAMES);
    return add_names(dns, &options->dns_urls, ROLE_WHOLE, problem) &&
           add_names(dns, &options->dns_prefill_urls, ROLE_PREFILL, problem) &&
           add_names(dns, &options->dns_decode_urls, ROLE_DECODE, problem);
}

static void stop(void *state)
{
    struct dns_fleet *dns = state;
    for (struct name *name = dns->names; name < dns->names + dns->count; name++) {
        release_opening(name);
        alarm_destroy(name->alarm);
        release_engines(name->engines);
    }
    discovery_end(DISCOVERED_NAMES);
    free(dns);
}

static const enum option restarts_on[] = {OPTION_dns_urls, OPTION_dns_prefill_urls,
                                          OPTION_dns_decode_urls, OPTION_COUNT};

const struct control_part dns_fleet_part = {start, stop, NULL, restarts_on, .finds_engines = true};
