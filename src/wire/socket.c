/*
 * ZeroMQ's descriptor only says that the socket's state may have changed, and any call on the
 * socket can use up that signal. So it is safe to wait on it only straight after a read has found
 * nothing. After any other call, and after a batch that was cut short, an idle handle makes the
 * loop read again on its next turn.
 */
#include "wire/socket.h"

#include "base/clock.h"

#include <errno.h>
#include <stdlib.h>

enum {
    SOCKETS_MAX = 32768, /* One that reports its links counts as three. */
    BATCH_MESSAGES_MAX = 256,
};

static const double batch_time_max_s = 0.002;

struct wire_socket {
    struct wire_plan plan;
    void *zmq; /* NULL once closed. */
    uv_poll_t poll;
    uv_idle_t idle;
    int open_handles;
    struct wire_socket *monitor;
    char endpoint[256];
};

static struct {
    pthread_mutex_t lock;
    void *context;
    size_t references;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Each call needs a release_context, even one that returns NULL. */
static void *retain_context(void)
{
    pthread_mutex_lock(&shared.lock);
    shared.references++;
    if (!shared.context) {
        shared.context = zmq_ctx_new();
        zmq_ctx_set(shared.context, ZMQ_MAX_SOCKETS, SOCKETS_MAX);
    }
    void *context = shared.context;
    pthread_mutex_unlock(&shared.lock);
    return context;
}

static void release_context(void)
{
    pthread_mutex_lock(&shared.lock);
    if (--shared.references == 0 && shared.context) {
        while (zmq_ctx_term(shared.context) != 0 && errno == EINTR)
            continue;
        shared.context = NULL;
    }
    pthread_mutex_unlock(&shared.lock);
}

static void set_option(void *zmq, int option, int value)
{
    zmq_setsockopt(zmq, option, &value, sizeof value);
}

/* False means that none was waiting. */
static bool deliver_message(struct wire_socket *socket)
{
    zmq_msg_t parts[WIRE_FRAMES_MAX + 1]; /* The last takes each surplus frame in turn. */
    struct slice frames[WIRE_FRAMES_MAX];
    struct wire_message message = {.frames = frames};

    for (bool more = true; more;) {
        zmq_msg_t *part = &parts[message.count];
        zmq_msg_init(part);
        if (zmq_msg_recv(part, socket->zmq, ZMQ_DONTWAIT) < 0) {
            if (errno == EINTR)
                continue;
            break;
        }
        more = zmq_msg_more(part);
        if (message.count < WIRE_FRAMES_MAX) {
            frames[message.count++] = (struct slice){zmq_msg_data(part), zmq_msg_size(part)};
        } else {
            message.truncated = true;
            zmq_msg_close(part);
        }
    }

    if (message.count > 0)
        socket->plan.received(socket->plan.owner, &message);
    for (size_t i = 0; i < message.count; i++)
        zmq_msg_close(&parts[i]);
    return message.count > 0;
}

/* Unlike a read, this takes in the descriptor's signal whatever the socket's type and state. */
static bool has_input(struct wire_socket *socket)
{
    int events = 0;
    size_t size = sizeof events;
    while (zmq_getsockopt(socket->zmq, ZMQ_EVENTS, &events, &size) != 0 && errno == EINTR)
        continue;
    return events & ZMQ_POLLIN;
}

static void on_idle(uv_idle_t *idle);

static void read_again(struct wire_socket *socket)
{
    uv_idle_start(&socket->idle, on_idle);
}

static void read_batch(struct wire_socket *socket)
{
    uv_idle_stop(&socket->idle);
    if (!has_input(socket))
        return;

    double deadline_s = clock_now_s() + batch_time_max_s;
    for (int i = 0; i < BATCH_MESSAGES_MAX && clock_now_s() < deadline_s; i++) {
        if (!deliver_message(socket) || !socket->zmq)
            break;
    }
    if (socket->zmq)
        read_again(socket);
}

static void on_idle(uv_idle_t *idle)
{
    read_batch(idle->data);
}

static void on_signal(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    read_batch(poll->data);
}

static void configure(void *zmq, const struct wire_plan *plan)
{
    int64_t frame_bytes_max = (int64_t)plan->frame_bytes_max;
    zmq_setsockopt(zmq, ZMQ_MAXMSGSIZE, &frame_bytes_max, sizeof frame_bytes_max);
    set_option(zmq, ZMQ_RCVHWM, plan->queue_length);
    set_option(zmq, ZMQ_SNDHWM, plan->queue_length);
    set_option(zmq, ZMQ_LINGER, 0);
    set_option(zmq, ZMQ_RECONNECT_IVL_MAX, 1000);

    /* A side that only listens would never learn that its peer's host has vanished. */
    set_option(zmq, ZMQ_TCP_KEEPALIVE, 1);
    set_option(zmq, ZMQ_TCP_KEEPALIVE_IDLE, 15);
    set_option(zmq, ZMQ_TCP_KEEPALIVE_INTVL, 5);
    set_option(zmq, ZMQ_TCP_KEEPALIVE_CNT, 3);
}

static void on_monitor_event(void *owner, const struct wire_message *message)
{
    struct wire_socket *socket = owner;
    uint16_t event;
    memcpy(&event, message->frames[0].data, sizeof event);
    socket->plan.link_changed(socket->plan.owner, event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED);
}

static bool start_monitor(struct wire_socket *socket, struct loop *loop, struct problem *problem)
{
    /* Not the socket's address, which can be reused before ZeroMQ has let go of the name. */
    static _Atomic unsigned long last_number;
    char endpoint[64];
    snprintf(endpoint, sizeof endpoint, "inproc://monitor-%lu", ++last_number);

    /* The queue has no limit, since a full one would block ZeroMQ's own thread. */
    struct wire_plan plan = {
        .type = ZMQ_PAIR,
        .frame_bytes_max = KIB,
        .owner = socket,
        .received = on_monitor_event,
    };
    socket->monitor = wire_open(loop, &plan, problem);
    if (!socket->monitor)
        return false;

    int events = ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED;
    if (zmq_socket_monitor(socket->zmq, endpoint, events) != 0)
        return problem_set(problem, "cannot watch a ZeroMQ socket: %s", zmq_strerror(errno));
    return wire_connect(socket->monitor, endpoint, problem);
}

struct wire_socket *wire_open(struct loop *loop, const struct wire_plan *plan,
                              struct problem *problem)
{
    void *zmq = zmq_socket(retain_context(), plan->type);
    struct wire_socket *socket = zmq ? calloc(1, sizeof *socket) : NULL;
    int descriptor;
    size_t size = sizeof descriptor;
    if (!socket || zmq_getsockopt(zmq, ZMQ_FD, &descriptor, &size) != 0 ||
        uv_poll_init(&loop->uv, &socket->poll, descriptor) != 0) {
        problem_set(problem, "cannot open a ZeroMQ socket: %s", zmq_strerror(errno));
        free(socket);
        zmq_close(zmq);
        release_context();
        return NULL;
    }

    configure(zmq, plan);
    socket->plan = *plan;
    socket->zmq = zmq;
    uv_idle_init(&loop->uv, &socket->idle);
    socket->poll.data = socket->idle.data = socket;
    socket->open_handles = 2;
    uv_poll_start(&socket->poll, UV_READABLE, on_signal);

    if (plan->link_changed && !start_monitor(socket, loop, problem)) {
        wire_close(socket);
        return NULL;
    }
    return socket;
}

static void on_handle_closed(uv_handle_t *handle)
{
    struct wire_socket *socket = handle->data;
    if (--socket->open_handles > 0)
        return;
    free(socket);
    release_context();
}

void wire_close(struct wire_socket *socket)
{
    if (!socket)
        return;

    /* In this order, or ZeroMQ's thread could block on a notice that nobody will read. */
    if (socket->monitor)
        zmq_socket_monitor(socket->zmq, NULL, 0);
    wire_close(socket->monitor);

    uv_close((uv_handle_t *)&socket->poll, on_handle_closed);
    uv_close((uv_handle_t *)&socket->idle, on_handle_closed);
    zmq_close(socket->zmq);
    socket->zmq = NULL;
}

/* With IPv6 always on, a name such as localhost would never reach an IPv4 listener. */
static void prepare_for(struct wire_socket *socket, const char *endpoint)
{
    set_option(socket->zmq, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    read_again(socket);
}

bool wire_bind(struct wire_socket *socket, const char *endpoint, struct problem *problem)
{
    prepare_for(socket, endpoint);
    if (zmq_bind(socket->zmq, endpoint) != 0)
        return problem_set(problem, "cannot listen on %s: %s", endpoint, zmq_strerror(errno));

    size_t size = sizeof socket->endpoint;
    zmq_getsockopt(socket->zmq, ZMQ_LAST_ENDPOINT, socket->endpoint, &size);
    return true;
}

const char *wire_endpoint(const struct wire_socket *socket)
{
    return socket->endpoint;
}

uint16_t wire_port(const struct wire_socket *socket)
{
    const char *colon = strrchr(socket->endpoint, ':');
    uint64_t port;
    return colon && slice_to_unsigned(slice_of(colon + 1), &port) ? (uint16_t)port : 0;
}

bool wire_connect(struct wire_socket *socket, const char *endpoint, struct problem *problem)
{
    prepare_for(socket, endpoint);
    return zmq_connect(socket->zmq, endpoint) == 0 ||
           problem_set(problem, "cannot connect to %s: %s", endpoint, zmq_strerror(errno));
}

bool wire_subscribe(struct wire_socket *socket, struct slice prefix)
{
    read_again(socket);
    return zmq_setsockopt(socket->zmq, ZMQ_SUBSCRIBE, prefix.data, prefix.length) == 0;
}

bool wire_send(struct wire_socket *socket, const struct slice *frames, size_t count)
{
    read_again(socket);
    for (size_t sent = 0; sent < count;) {
        int flags = ZMQ_DONTWAIT | (sent + 1 < count ? ZMQ_SNDMORE : 0);
        if (zmq_send(socket->zmq, frames[sent].data, frames[sent].length, flags) >= 0)
            sent++;
        else if (errno != EINTR)
            return false;
    }
    return true;
}
