#include "http/listener.h"

#include "base/log.h"
#include "net/stream.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    ACCEPTS_PER_TURN = 64,
    BACKLOG = 65535
};
static const double accept_pause_s = 0.1;

struct http_listener {
    int descriptor;
    struct stream *stream;
    struct http_server *const *servers;
    size_t server_count;
    size_t turn;
    bool shared;
    bool starved;
    bool crowded; /* Idle connections are being evicted, a round after each pause. */
    bool has_warned;
    char url[320];
};

struct handover {
    struct task task;
    struct http_server *server;
    int descriptor;
};

static void receive_handover(struct task *task)
{
    struct handover *handover = CONTAINER_OF(task, struct handover, task);
    http_server_adopt(handover->server, handover->descriptor);
    free(handover);
}

static void deal(struct http_listener *listener, int descriptor)
{
    struct http_server *server = listener->servers[listener->turn++ % listener->server_count];
    if (server == listener->servers[0]) {
        http_server_adopt(server, descriptor);
        return;
    }

    struct handover *handover = malloc(sizeof *handover);
    if (!handover) {
        close(descriptor);
        return;
    }
    *handover = (struct handover){{.run = receive_handover}, server, descriptor};
    loop_post(server->loop, &handover->task);
}

static void accept_up_to(struct http_listener *listener, int count)
{
    for (int i = 0; i < count; i++) {
        int descriptor = accept4(listener->descriptor, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (descriptor >= 0) {
            deal(listener, descriptor);
        } else if (errno == EAGAIN) {
            listener->starved = false;
            return;
        } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
            /* Clients wait in the backlog. Asking again at once would only spin. */
            if (!listener->starved)
                log_warning("cannot accept connections on %s: %s", listener->url, strerror(errno));
            listener->starved = true;
            stream_want_read(listener->stream, false);
            stream_set_deadline(listener->stream, accept_pause_s);
            return;
        }
    }
}

struct eviction {
    struct task task;
    struct loop *loop;
    size_t count;
};

static void run_eviction(struct task *task)
{
    struct eviction *eviction = CONTAINER_OF(task, struct eviction, task);
    stream_evict_idle(eviction->loop, eviction->count);
    free(eviction);
}

/* A quarter of the descriptors is kept from idle connections, for requests, probes and files. */
static size_t count_excess_streams(const struct http_listener *listener)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    size_t count = stream_count();
    size_t excess = count - MIN(count, files.rlim_cur / 4 * 3);

    /* Feeds, files and the loops themselves may have taken more than that quarter. */
    return listener->starved ? MAX(excess, MIN(count / 4 + 1, ACCEPTS_PER_TURN)) : excess;
}

/* Connections are dealt out evenly, so each server evicts an equal part. */
static void evict_excess_streams(struct http_listener *listener)
{
    size_t excess = count_excess_streams(listener);
    listener->crowded = excess > 0;
    if (!listener->crowded)
        return;

    if (!listener->has_warned)
        log_warning("file descriptors are running short, so the connections that have been idle "
                    "longest are closed; raise the limit on open files");
    listener->has_warned = true;

    size_t part = (excess + listener->server_count - 1) / listener->server_count;
    for (size_t i = 0; i < listener->server_count; i++) {
        struct eviction *eviction = malloc(sizeof *eviction);
        if (!eviction)
            break;
        *eviction = (struct eviction){{.run = run_eviction}, listener->servers[i]->loop, part};
        loop_post(eviction->loop, &eviction->task);
    }
    stream_set_deadline(listener->stream, accept_pause_s);
}

static void on_readable(void *owner)
{
    struct http_listener *listener = owner;
    accept_up_to(listener, ACCEPTS_PER_TURN);
    if (!listener->crowded)
        evict_excess_streams(listener);
}

static void on_expired(void *owner)
{
    struct http_listener *listener = owner;
    stream_want_read(listener->stream, true);

    /* Only an accept can tell whether descriptors have come free. */
    if (listener->starved)
        accept_up_to(listener, ACCEPTS_PER_TURN);
    evict_excess_streams(listener);
}

static void set_option(int descriptor, int level, int name, int value)
{
    setsockopt(descriptor, level, name, &value, sizeof value);
}

static int bind_socket(const struct addrinfo *address, bool shared)
{
    int descriptor = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return -1;

    /* Accepted sockets inherit these. */
    set_option(descriptor, SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(descriptor, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
    if (shared)
        set_option(descriptor, SOL_SOCKET, SO_REUSEPORT, 1);
    if (address->ai_family == AF_INET6)
        set_option(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, 0);

    if (bind(descriptor, address->ai_addr, address->ai_addrlen) == 0)
        return descriptor;
    int cause = errno;
    close(descriptor);
    errno = cause;
    return -1;
}

static const char *bind_host(struct http_listener *listener, const char *host, uint16_t port)
{
    struct slice bare = slice_of(host);
    if (slice_ends_with(bare, "]") && slice_skip(&bare, "["))
        bare.length--;
    char name[NI_MAXHOST];
    char service[8];
    snprintf(name, sizeof name, "%.*s", SLICE_PRINT(bare));
    snprintf(service, sizeof service, "%u", port);

    struct addrinfo hints = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *addresses;
    int status = getaddrinfo(name, service, &hints, &addresses);
    if (status != 0)
        return gai_strerror(status);

    /* For a name such as localhost, IPv4 is what more clients try. */
    const struct addrinfo *chosen = addresses;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    listener->descriptor = bind_socket(chosen, listener->shared);
    const char *fault = listener->descriptor < 0 ? strerror(errno) : NULL;
    freeaddrinfo(addresses);
    return fault;
}

static void name_listener(struct http_listener *listener, const char *scheme)
{
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;
    char host[64] = "";
    char port[8] = "";
    getsockname(listener->descriptor, (struct sockaddr *)&address, &length);
    getnameinfo((struct sockaddr *)&address, length, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(listener->url, sizeof listener->url, "%s://%s:%s", scheme, url_bracket(host).text,
             port);
}

static struct http_listener *claim(const char *host, uint16_t port, bool shared,
                                   struct problem *problem)
{
    struct http_listener *listener = calloc(1, sizeof *listener);
    if (listener)
        listener->shared = shared;
    const char *fault = listener ? bind_host(listener, host, port) : "out of memory";
    if (fault) {
        problem_set(problem, "cannot listen on %s port %u: %s", host, port, fault);
        free(listener);
        return NULL;
    }
    return listener;
}

struct http_listener *http_listener_open(const char *host, uint16_t port, struct problem *problem)
{
    return claim(host, port, false, problem);
}

struct http_listener *http_listener_share(const char *host, uint16_t port, struct problem *problem)
{
    return claim(host, port, true, problem);
}

const char *http_listener_url(const struct http_listener *listener)
{
    return listener->url;
}

bool http_listener_start(struct http_listener *listener, struct http_server *const *servers,
                         size_t count, struct problem *problem)
{
    static const struct stream_events events = {on_readable, NULL, on_expired};

    name_listener(listener, servers[0]->settings.tls ? "https" : "http");
    if (listen(listener->descriptor, BACKLOG) != 0)
        return problem_set(problem, "cannot listen on %s: %s", listener->url, strerror(errno));
    listener->stream = stream_open(servers[0]->loop, listener->descriptor);
    if (!listener->stream) {
        listener->descriptor = -1;
        return problem_set(problem, "out of memory");
    }

    listener->servers = servers;
    listener->server_count = count;
    stream_own(listener->stream, &events, listener);
    stream_want_read(listener->stream, true);
    return true;
}

void http_listener_close(struct http_listener *listener)
{
    if (!listener)
        return;
    if (listener->stream) {
        accept_up_to(listener, BACKLOG);
        stream_close(listener->stream);
    } else if (listener->descriptor >= 0) {
        close(listener->descriptor);
    }
    free(listener);
}
