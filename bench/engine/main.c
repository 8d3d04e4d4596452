/*
 * bench_engine COUNT: fake engines that do as little as they can. Prints their ports on one line,
 * then serves until it is killed.
 *
 * Plain requests are answered at once. Streams advance as a real engine's batch does: at each step
 * an engine writes one event to each of its streams. The engines' steps are spread evenly in time.
 * A stream that asks for HELD_STREAM_TOKENS gets its first event at once, and never another.
 */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "common/argument.h"
#include "common/head.h"
#include "common/held.h"
#include "common/loopback.h"
#include "engine/answer.h"

enum {
    ENGINES_MAX = 1024,
    EVENTS_PER_WAIT = 256,
    /* Slow enough that 500 streams leave a proxy idle time. One that fell behind would relay
     * several events in each read, and so look cheaper. */
    STEP_NS = 30 * 1000 * 1000,
    TICKS_PER_STEP = 8,
    BUFFER_BYTES_MIN = 4096,
    /* Of a larger request the middle is dropped, so that taking it never holds the streams up. */
    BUFFER_BYTES_MAX = 2 * 1024 * 1024,
    KEPT_END_BYTES = 4096,
    BYTES_PER_TOKEN = 4,
};

/* The first member of all that epoll watches, so that an event's pointer tells its own type. */
enum source {
    SOURCE_CLOCK,
    SOURCE_ENGINE,
    SOURCE_CONNECTION
};

struct connection {
    enum source source;
    int socket;
    struct engine *engine;

    char *buffer; /* The request so far, with a NUL after it. */
    size_t used;
    size_t capacity;
    size_t dropped;

    bool streaming;
    struct usage usage;
    size_t events_sent;
    LIST_ENTRY(connection) link;
};

struct engine {
    enum source source;
    int listener;
    size_t stream_count;
    LIST_HEAD(, connection) streams;
};

static void stream_start(struct connection *connection)
{
    connection->streaming = true;
    connection->events_sent = 0;
    connection->engine->stream_count++;
    LIST_INSERT_HEAD(&connection->engine->streams, connection, link);
}

static void stream_stop(struct connection *connection)
{
    connection->streaming = false;
    connection->engine->stream_count--;
    LIST_REMOVE(connection, link);
}

static bool stream_advance(struct connection *connection)
{
    size_t position = connection->events_sent++;
    if (position < connection->usage.completion_tokens)
        return answer_stream_token(connection->socket, position);
    if (position == connection->usage.completion_tokens)
        return answer_stream_usage(connection->socket, connection->usage);

    stream_stop(connection);
    return answer_stream_done(connection->socket);
}

static bool serve_chat(struct connection *connection, const char *body, size_t size)
{
    /* Quotes inside a prompt are escaped, so a plain search can only find the real fields. */
    static const char limit_key[] = "\"max_tokens\":";
    const char *limit = strstr(body, limit_key);
    connection->usage = (struct usage){
        .prompt_tokens = size / BYTES_PER_TOKEN,
        .completion_tokens = limit ? strtoul(limit + strlen(limit_key), NULL, 10) : 1,
    };
    if (!strstr(body, "\"stream\":true"))
        return answer_completion(connection->socket, connection->usage,
                                 strstr(body, "\"do_remote_decode\":true") != NULL);

    if (connection->usage.completion_tokens == HELD_STREAM_TOKENS)
        return answer_stream_head(connection->socket) && answer_stream_token(connection->socket, 0);

    stream_start(connection);
    return answer_stream_head(connection->socket);
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool serve(struct connection *connection, const struct head *head)
{
    const char *request = connection->buffer;
    if (starts_with(request, "POST /v1/chat/completions "))
        return serve_chat(connection, request + head->size, head->content_length);
    if (starts_with(request, "POST /v1/chat/completions/render "))
        return answer_token_ids(connection->socket, request + head->size);
    if (starts_with(request, "GET /health "))
        return answer_health(connection->socket);
    if (starts_with(request, "GET /v1/models "))
        return answer_models(connection->socket);
    if (starts_with(request, "GET /metrics "))
        return answer_metrics(connection->socket, connection->engine->stream_count);
    return answer_not_found(connection->socket);
}

static void connection_open(struct engine *engine, int epoll)
{
    struct connection *connection = malloc(sizeof *connection);
    if (!connection)
        err(EXIT_FAILURE, "malloc");

    *connection = (struct connection){
        .source = SOURCE_CONNECTION,
        .socket = loopback_accept(engine->listener),
        .engine = engine,
    };
    loopback_watch(epoll, EPOLL_CTL_ADD, connection->socket, EPOLLIN, connection);
}

static void connection_close(struct connection *connection)
{
    if (connection->streaming)
        stream_stop(connection);
    close(connection->socket);
    free(connection->buffer);
    free(connection);
}

static void connection_make_room(struct connection *connection)
{
    if (connection->capacity == BUFFER_BYTES_MAX) {
        char *middle = connection->buffer + BUFFER_BYTES_MAX / 2;
        memcpy(middle - KEPT_END_BYTES, connection->buffer + BUFFER_BYTES_MAX - KEPT_END_BYTES,
               KEPT_END_BYTES);
        connection->used -= BUFFER_BYTES_MAX / 2;
        connection->dropped += BUFFER_BYTES_MAX / 2;
        return;
    }
    connection->capacity = connection->capacity ? 2 * connection->capacity : BUFFER_BYTES_MIN;
    connection->buffer = realloc(connection->buffer, connection->capacity + 1);
    if (!connection->buffer)
        err(EXIT_FAILURE, "realloc");
}

/* Returns false when the connection is finished. Pipelining and chunked uploads finish it too. */
static bool connection_read(struct connection *connection)
{
    if (connection->streaming)
        return false;
    if (connection->used == connection->capacity)
        connection_make_room(connection);

    ssize_t received = recv(connection->socket, connection->buffer + connection->used,
                            connection->capacity - connection->used, MSG_DONTWAIT);
    if (received <= 0)
        return received < 0 && errno == EAGAIN;
    connection->used += (size_t)received;
    connection->buffer[connection->used] = '\0';

    struct head head;
    if (!head_parse(&head, connection->buffer, connection->used))
        return true;
    size_t body_bytes = connection->dropped + connection->used - head.size;
    if (head.chunked || body_bytes > head.content_length)
        return false;
    if (body_bytes < head.content_length)
        return true;

    connection->used = connection->dropped = 0;
    return serve(connection, &head);
}

static void engine_open(struct engine *engine, int epoll)
{
    uint16_t port;
    *engine = (struct engine){.source = SOURCE_ENGINE, .listener = loopback_listen(&port)};
    loopback_watch(epoll, EPOLL_CTL_ADD, engine->listener, EPOLLIN, engine);
    printf("%d ", port);
}

static void engine_step(struct engine *engine)
{
    struct connection *next;
    for (struct connection *stream = LIST_FIRST(&engine->streams); stream; stream = next) {
        next = LIST_NEXT(stream, link);
        /* An event already polled may point here, so leave the freeing to the next read. */
        if (!stream_advance(stream))
            shutdown(stream->socket, SHUT_RDWR);
    }
}

static int clock_open(int epoll)
{
    static enum source source = SOURCE_CLOCK;

    struct timespec period = {.tv_nsec = STEP_NS / TICKS_PER_STEP};
    struct itimerspec schedule = {.it_interval = period, .it_value = period};
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    if (timer < 0 || timerfd_settime(timer, 0, &schedule, NULL) < 0)
        err(EXIT_FAILURE, "timerfd");
    loopback_watch(epoll, EPOLL_CTL_ADD, timer, EPOLLIN, &source);
    return timer;
}

/* Missed ticks are dropped. Catching up would send a stream two events that arrive as one read. */
static void clock_acknowledge(int timer)
{
    uint64_t ticks;
    if (read(timer, &ticks, sizeof ticks) < 0)
        err(EXIT_FAILURE, "timerfd");
}

int main(int argc, char **argv)
{
    static struct engine engines[ENGINES_MAX];

    if (argc != 2)
        errx(EXIT_FAILURE, "usage: bench_engine COUNT");
    size_t engine_count = argument_number("COUNT", argv[1], 1, ENGINES_MAX);

    int epoll = epoll_create1(0);
    if (epoll < 0)
        err(EXIT_FAILURE, "epoll_create1");
    int timer = clock_open(epoll);
    for (size_t i = 0; i < engine_count; i++)
        engine_open(&engines[i], epoll);
    putchar('\n');
    fflush(stdout);

    for (size_t ticks = 0;;) {
        struct epoll_event events[EVENTS_PER_WAIT];
        int count = epoll_wait(epoll, events, EVENTS_PER_WAIT, -1);
        if (count < 0 && errno != EINTR)
            err(EXIT_FAILURE, "epoll_wait");

        for (int i = 0; i < count; i++) {
            void *owner = events[i].data.ptr;
            switch (*(enum source *)owner) {
            case SOURCE_CLOCK:
                clock_acknowledge(timer);
                for (size_t at = ticks++ % TICKS_PER_STEP; at < engine_count; at += TICKS_PER_STEP)
                    engine_step(&engines[at]);
                break;
            case SOURCE_ENGINE:
                connection_open(owner, epoll);
                break;
            case SOURCE_CONNECTION:
                if (!connection_read(owner))
                    connection_close(owner);
                break;
            }
        }
    }
}
