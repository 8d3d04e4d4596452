#include "http/websocket.h"

#include "base/random.h"
#include "http/exchange.h"

#include <stdlib.h>

/* Closing on unread input would reset the connection, so each end gets this long to close first. */
static const double linger_s = 10;

/* The close frames that the router sends, for endings where neither end has sent one. */
static const struct farewell {
    enum websocket_code code;
    const char *reason;
} farewells[] = {
    [WEBSOCKET_CLIENT_LOST] = {WEBSOCKET_GOING_AWAY, "the client left or stopped reading"},
    [WEBSOCKET_SERVER_LOST] = {WEBSOCKET_INTERNAL_ERROR, "the engine dropped the connection"},
    [WEBSOCKET_SERVER_STALLED] = {WEBSOCKET_INTERNAL_ERROR, "the engine stopped reading"},
    [WEBSOCKET_IDLE] = {WEBSOCKET_GOING_AWAY, "the socket was idle (--client-idle-timeout)"},
    [WEBSOCKET_SHUT_DOWN] = {WEBSOCKET_GOING_AWAY, "the router is shutting down"},
    [WEBSOCKET_NO_MEMORY] = {WEBSOCKET_TRY_LATER, "the router is out of memory"},
};

struct side {
    struct websocket *socket;
    struct side *other;
    struct stream *stream;

    struct frame_reader frames; /* Of what this side has sent, as far as that was passed on. */
    bool has_hung_up;

    struct buffer unsent; /* For this side. */
    bool is_sealed;       /* Nothing more is added to `unsent`. */
    bool is_finished;     /* This side has been told that nothing more will come. */
};

struct websocket {
    struct http_exchange *exchange; /* Owns the client's stream, and keeps the server running. */
    struct side client;
    struct side server;

    bool is_closing;
    enum websocket_ending ending;
    unsigned code;

    void (*read_text)(void *owner, struct slice text);
    void (*ended)(void *owner, enum websocket_ending ending, unsigned code);
    void *owner; /* NULL once it has been told. */
};

static bool is_client(const struct side *side)
{
    return side == &side->socket->client;
}

static void set_deadline(struct side *side)
{
    const struct websocket *socket = side->socket;
    const struct http_server_settings *settings = &socket->exchange->server->settings;
    bool is_behind = socket->client.unsent.length > 0;
    double limit_s = settings->idle_timeout_s;
    if (is_behind && (is_client(side) || socket->is_closing))
        limit_s = settings->stall_timeout_s;
    else if (socket->is_closing)
        limit_s = linger_s;
    stream_set_deadline(side->stream, limit_s);
}

/* The first ending counts, and its deadline is never put off. */
static void begin_closing(struct websocket *socket, enum websocket_ending ending, unsigned code)
{
    if (socket->is_closing)
        return;
    socket->is_closing = true;
    socket->ending = ending;
    socket->code = code;
    set_deadline(&socket->client);
    set_deadline(&socket->server);
}

/* Traffic puts off the idle limit, but only its own reading helps a side that is behind. */
static void note_progress(struct side *side)
{
    if (side->socket->is_closing)
        return;
    set_deadline(side);
    if (side->other->unsent.length == 0)
        set_deadline(side->other);
}

static const struct farewell *find_farewell(const struct websocket *socket)
{
    const struct farewell *farewell = &farewells[socket->ending];
    return socket->is_closing && farewell->reason ? farewell : NULL;
}

static void take_frame(struct side *from, struct slice *rest)
{
    struct websocket *socket = from->socket;
    struct frame_text text = frame_reader_take(&from->frames, rest);
    if (is_client(from) || !socket->read_text || !socket->owner)
        return;
    if (text.bytes.length > 0)
        socket->read_text(socket->owner, text.bytes);
    if (text.ends_message)
        socket->read_text(socket->owner, SLICE("\n"));
}

/* Passes on what `from` has sent, up to its close frame or to where the router's own can go. */
static void take_bytes(struct side *from, struct slice bytes)
{
    struct websocket *socket = from->socket;
    struct side *to = from->other;
    struct slice rest = bytes;
    while (rest.length > 0 && !from->frames.has_closed &&
           (from->frames.position > 0 || !find_farewell(socket)))
        take_frame(from, &rest);

    if (!to->is_sealed)
        buffer_append(&to->unsent, slice_first(bytes, bytes.length - rest.length));
    if (from->frames.has_closed) {
        to->is_sealed = true;
        begin_closing(socket, is_client(from) ? WEBSOCKET_CLIENT_CLOSED : WEBSOCKET_SERVER_CLOSED,
                      from->frames.close_code);
    }
}

/* A close frame fits only between frames. After half a frame, the end of the connection must do. */
static void seal(struct side *side)
{
    const struct farewell *farewell = find_farewell(side->socket);
    if (farewell && !side->is_sealed && side->other->frames.position == 0) {
        uint64_t mask = random_seed();
        frame_write_close(&side->unsent, farewell->code, farewell->reason,
                          is_client(side) ? NULL : (const unsigned char *)&mask);
        side->is_sealed = true;
    }
    side->is_sealed |= side->other->has_hung_up;
}

/* A failed write is left for the next read to report: the side may have said why it closed. */
static void flush(struct side *side)
{
    struct slice bytes = buffer_slice(&side->unsent);
    if (side->unsent.failed)
        begin_closing(side->socket, WEBSOCKET_NO_MEMORY, 0);
    else if (bytes.length == 0)
        return;

    ssize_t written = side->unsent.failed ? STREAM_BROKEN : stream_write(side->stream, &bytes, 1);
    side->is_sealed |= written < 0;
    if (written < 0 || (size_t)written == bytes.length)
        buffer_free(&side->unsent);
    else
        buffer_consume(&side->unsent, (size_t)written);
    if (written > 0)
        note_progress(side);
}

static void send_pending(struct side *side)
{
    seal(side);
    flush(side);
    bool is_last = side->other->has_hung_up || find_farewell(side->socket);
    if (is_last && side->is_sealed && side->unsent.length == 0 && !side->is_finished) {
        side->is_finished = true;
        stream_finish_writing(side->stream, true);
    }
}

static void choose_events(struct side *side)
{
    bool has_room = side->other->unsent.length == 0 || side->other->is_sealed;
    stream_want_read(side->stream, has_room && !side->has_hung_up);
    stream_want_write(side->stream, side->unsent.length > 0);
}

static void tell_owner(struct websocket *socket)
{
    void *owner = socket->owner;
    if (socket->is_closing && owner) {
        socket->owner = NULL;
        socket->ended(owner, socket->ending, socket->code);
    }
}

/* Follows every event, and may free the socket. The owner hears of an ending before the ends do. */
static void advance(struct websocket *socket)
{
    tell_owner(socket);
    send_pending(&socket->client);
    send_pending(&socket->server);
    choose_events(&socket->client);
    choose_events(&socket->server);
    tell_owner(socket);

    if (socket->client.has_hung_up && socket->server.has_hung_up &&
        socket->client.unsent.length + socket->server.unsent.length == 0)
        exchange_close(socket->exchange);
}

static void on_readable(void *owner)
{
    struct side *side = owner;
    struct websocket *socket = side->socket;
    char *scratch = stream_scratch();
    ssize_t length = stream_read(side->stream, scratch, STREAM_SCRATCH_BYTES);
    if (length < 0) {
        side->has_hung_up = true;
        begin_closing(socket, is_client(side) ? WEBSOCKET_CLIENT_LOST : WEBSOCKET_SERVER_LOST, 0);
    } else if (length > 0) {
        take_bytes(side, (struct slice){scratch, (size_t)length});
        if (!socket->is_closing)
            set_deadline(side->other);
    }
    advance(socket);
}

static void on_writable(void *side)
{
    advance(((struct side *)side)->socket);
}

static void on_expired(void *owner)
{
    struct side *side = owner;
    struct websocket *socket = side->socket;
    if (socket->is_closing) {
        exchange_close(socket->exchange);
        return;
    }

    if (socket->client.unsent.length > 0)
        begin_closing(socket, WEBSOCKET_CLIENT_LOST, 0);
    else if (socket->server.unsent.length > 0)
        begin_closing(socket, WEBSOCKET_SERVER_STALLED, 0);
    else
        begin_closing(socket, WEBSOCKET_IDLE, 0);

    /* A side that takes nothing has had its time, and gets no more for closing. */
    if (socket->ending == WEBSOCKET_IDLE)
        advance(socket);
    else
        exchange_close(socket->exchange);
}

static void on_shutdown(void *socket)
{
    begin_closing(socket, WEBSOCKET_SHUT_DOWN, 0);
    advance(socket);
}

/* Every socket ends here. Even one that is closed at once tries to say why. */
static void on_exchange_closed(void *owner)
{
    struct websocket *socket = owner;
    begin_closing(socket, WEBSOCKET_SHUT_DOWN, 0);
    tell_owner(socket);
    send_pending(&socket->client);
    send_pending(&socket->server);

    stream_close(socket->server.stream);
    buffer_free(&socket->client.unsent);
    buffer_free(&socket->server.unsent);
    free(socket);
}

static struct buffer write_head(struct http_exchange *exchange, const struct buffer *headers)
{
    struct buffer *out = http_reply_begin(exchange, 101, NO_SLICE);
    buffer_append(out, buffer_slice(headers));
    buffer_append(out, buffer_slice(&exchange->added_headers));
    buffer_append_text(out, HTTP_WEBSOCKET_HEADERS "\r\n");

    struct buffer head = *out;
    head.failed |= headers->failed;
    *out = (struct buffer){0};
    return head;
}

static void join(struct websocket *socket, struct side *side, struct side *other,
                 struct stream *stream)
{
    static const struct stream_events events = {on_readable, on_writable, on_expired};

    *side = (struct side){.socket = socket, .other = other, .stream = stream};
    stream_own(stream, &events, side);
    stream_want_read(stream, false);
    set_deadline(side);
}

struct websocket *websocket_open(const struct websocket_plan *plan)
{
    static const struct http_exchange_events events = {.closed = on_exchange_closed,
                                                       .expire = on_shutdown};
    struct http_exchange *exchange = plan->exchange;
    struct websocket *socket = malloc(sizeof *socket);
    if (!socket)
        return NULL;
    *socket = (struct websocket){.exchange = exchange,
                                 .read_text = plan->read_text,
                                 .ended = plan->ended,
                                 .owner = plan->owner};
    join(socket, &socket->client, &socket->server, exchange->stream);
    join(socket, &socket->server, &socket->client, http_call_take_stream(plan->call));
    http_exchange_watch(exchange, &events, socket);

    socket->client.unsent = write_head(exchange, plan->headers);
    take_bytes(&socket->server, plan->first_bytes);
    take_bytes(&socket->client, buffer_slice(&exchange->pipelined));
    buffer_free(&exchange->pipelined);
    stream_write_soon(exchange->stream);
    return socket;
}

void websocket_release(struct websocket *socket)
{
    socket->owner = NULL;
    if (!socket->is_closing) {
        begin_closing(socket, WEBSOCKET_SHUT_DOWN, 0);
        stream_write_soon(socket->client.stream);
    }
}
