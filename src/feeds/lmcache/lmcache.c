#include "feeds/lmcache/lmcache.h"

#include "base/log.h"
#include "feeds/events/sources.h"
#include "feeds/lmcache/counters.h"
#include "feeds/lmcache/protocol.h"
#include "feeds/lmcache/scheme.h"
#include "feeds/lmcache/settings.h"
#include "replicas/replicas.h"
#include "wire/socket.h"

#include <ctype.h>
#include <stdlib.h>

/* Room for 100,000 operations in one batch. A full queue only slows its worker's sending. */
#define FRAME_BYTES_MAX (4 * MIB)
static const int queue_length = 64;

static const double tick_pause_max_s = 0.25;

struct channel {
    struct lmcache_controller *controller;
    struct wire_socket *socket;
};

struct server {
    struct lmcache_controller controller;
    const struct control *control;
    struct ip_text host;
    struct channel reports;
    struct channel requests;
    struct channel heartbeats;
    struct alarm *tick;
};

/* Each frame is a message of its own. */
static void on_reports(void *owner, const struct wire_message *message)
{
    struct channel *channel = owner;
    if (message->truncated)
        lmcache_count_dropped("too_many_frames", 1);
    for (size_t i = 0; i < message->count; i++)
        lmcache_receive(channel->controller, message->frames[i], NULL);
}

/* The last frame is the request, and those before it lead back to its sender. */
static void on_request(void *owner, const struct wire_message *message)
{
    struct channel *channel = owner;
    size_t last = message->count - 1;
    struct buffer reply = {0};
    lmcache_receive(channel->controller, message->frames[last], &reply);

    struct slice frames[WIRE_FRAMES_MAX];
    memcpy(frames, message->frames, last * sizeof *frames);
    frames[last] = buffer_slice(&reply);
    if (!reply.failed)
        wire_send(channel->socket, frames, message->count);
    buffer_free(&reply);
}

static void on_tick(void *owner)
{
    struct server *server = owner;
    lmcache_registry_tick(&server->controller.registry);
    lmcache_mirror_expire(&server->controller.early);
    alarm_set(server->tick,
              MIN(server->control->options->lmcache_sweep_interval_s, tick_pause_max_s));
}

/* ZeroMQ binds addresses, not names. This blocks, but only as the part starts. */
static bool resolve_host(struct server *server, struct problem *problem)
{
    const struct options *options = server->control->options;
    const char *host = options->lmcache_host ? options->lmcache_host : options->host;
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    int error = getaddrinfo(host, NULL, &hints, &found);
    if (error != 0)
        return problem_set(problem, "--lmcache-controller-host: cannot resolve '%s': %s", host,
                           gai_strerror(error));

    uv_ip_name(found->ai_addr, server->host.text, sizeof server->host.text);
    freeaddrinfo(found);
    return true;
}

static bool open_channel(struct server *server, struct channel *channel, int64_t port,
                         const char *purpose, const char *flag, struct problem *problem)
{
    bool answers = channel != &server->reports;
    struct wire_plan plan = {
        .type = answers ? ZMQ_ROUTER : ZMQ_PULL,
        .frame_bytes_max = FRAME_BYTES_MAX,
        .queue_length = queue_length,
        .owner = channel,
        .received = answers ? on_request : on_reports,
    };
    channel->controller = &server->controller;
    channel->socket = wire_open(server->control->loop, &plan, problem);
    if (!channel->socket)
        return false;

    struct buffer endpoint = {0};
    buffer_append_text(&endpoint, "tcp://");
    lmcache_write_authority(&endpoint, slice_of(server->host.text), (uint16_t)port);
    buffer_append_byte(&endpoint, '\0');
    struct problem cause = {"out of memory"};
    bool bound = !endpoint.failed && wire_bind(channel->socket, endpoint.data, &cause);
    buffer_free(&endpoint);
    if (!bound)
        return problem_set(problem, "--%s: %s", flag, cause.message);

    log_info("taking LMCache %s on %s", purpose, wire_endpoint(channel->socket));
    return true;
}

static bool open_channels(struct server *server, struct problem *problem)
{
    const struct options *options = server->control->options;
    int64_t reply_port = options->lmcache_reply_port;
    int64_t heartbeat_port = options->lmcache_heartbeat_port;
    bool wants_requests = options->opens_lmcache_reply_port;
    bool wants_heartbeats = options->opens_lmcache_heartbeat_port &&
                            (heartbeat_port == 0 || heartbeat_port != reply_port);

    if (!wants_requests)
        log_warning("current LMCache workers cannot register without "
                    "--lmcache-controller-reply-port");
    return open_channel(server, &server->reports, options->lmcache_port, "reports",
                        "lmcache-controller-port", problem) &&
           (!wants_requests || open_channel(server, &server->requests, reply_port, "requests",
                                            "lmcache-controller-reply-port", problem)) &&
           (!wants_heartbeats ||
            open_channel(server, &server->heartbeats, heartbeat_port, "heartbeats",
                         "lmcache-controller-heartbeat-port", problem));
}

static bool check_advertised_host(const char *host, struct problem *problem)
{
    if (!host || ip_is_set(ip_parse(slice_of(host))) ||
        (*host && slice_has_only(slice_of(host), isalnum, "-._")))
        return true;
    return problem_set(problem, "--lmcache-advertise-host must be a name or an address, with no "
                                "scheme, port or brackets");
}

static void advertise_heartbeats(struct server *server)
{
    struct lmcache_controller *controller = &server->controller;
    const struct wire_socket *socket =
        server->heartbeats.socket ? server->heartbeats.socket : server->requests.socket;
    if (!socket)
        return;

    const char *host = server->control->options->lmcache_advertised_host;
    if (!host && ip_is_set(ip_parse(slice_of(server->host.text))))
        host = server->host.text;
    if (!host)
        log_warning("LMCache workers will send heartbeats to this host's address, and lose a "
                    "router that returns on another; --lmcache-advertise-host gives them a name");
    controller->heartbeat_host = slice_of(host);
    controller->heartbeat_port = wire_port(socket);
}

static bool is_wanted(const struct control *control)
{
    return control->options->requires_lmcache_controller ||
           (control->policy_needs_feed && !kv_sources_given(control->options));
}

static void stop(void *state)
{
    struct server *server = state;
    if (server->control->replicas)
        replicas_listen(server->control->replicas, NULL, NULL);
    wire_close(server->reports.socket);
    wire_close(server->requests.socket);
    wire_close(server->heartbeats.socket);
    alarm_destroy(server->tick);
    lmcache_registry_free(&server->controller.registry);
    buffer_free(&server->controller.early.relayed);
    free(server);
}

static bool start(const struct control *control, void **state, struct problem *problem)
{
    if (!is_wanted(control))
        return true;

    struct server *server = calloc(1, sizeof *server);
    if (server)
        server->tick = alarm_create(control->loop, on_tick, server);
    if (!server || !server->tick) {
        free(server);
        return problem_set(problem, "out of memory");
    }

    server->control = control;
    if (!lmcache_registry_init(&server->controller.registry, control, problem) ||
        !resolve_host(server, problem) || !open_channels(server, problem)) {
        stop(server);
        return false;
    }
    advertise_heartbeats(server);
    if (control->replicas)
        replicas_listen(control->replicas, lmcache_receive_relayed, &server->controller);
    on_tick(server);
    *state = server;
    return true;
}

static bool check(const struct options *options, struct problem *problem)
{
    struct lmcache_settings settings = {0};
    bool valid = lmcache_settings_read(&settings, options, problem);
    lmcache_settings_free(&settings);
    return valid && lmcache_scheme_check(options, problem) &&
           check_advertised_host(options->lmcache_advertised_host, problem);
}

const struct control_part lmcache_part = {start, stop, check};
