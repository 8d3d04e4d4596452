#include "unit.h"

#include "wire/socket.h"

#include <unistd.h>

struct peer {
    struct wire_socket *socket;
    size_t messages;
    size_t frames; /* Of the last message. */
    bool truncated;
    size_t connects;
    size_t disconnects;
    bool echoes;
    bool closes;
};

static struct loop loop;
static struct problem problem;

static void on_message(void *owner, const struct wire_message *message)
{
    struct peer *peer = owner;
    peer->messages++;
    peer->frames = message->count;
    peer->truncated = message->truncated;
    if (peer->echoes)
        assert_true(wire_send(peer->socket, message->frames, message->count));
    if (peer->closes) {
        wire_close(peer->socket);
        peer->socket = NULL;
    }
    assert_slice(message->frames[message->count - 1], "news");
}

static void on_link(void *owner, bool connected)
{
    struct peer *peer = owner;
    peer->connects += connected;
    peer->disconnects += !connected;
}

static void open_peer(struct peer *peer, int type)
{
    struct wire_plan plan = {type, KIB, 10000, peer, on_message, on_link};
    *peer = (struct peer){.socket = wire_open(&loop, &plan, &problem)};
    assert_non_null(peer->socket);
}

static void join(struct peer *server, int server_type, struct peer *client, int client_type)
{
    alarm(30); /* Ends a test that hangs. */
    assert_true(loop_init(&loop));
    open_peer(server, server_type);
    open_peer(client, client_type);
    assert_true(wire_bind(server->socket, "tcp://127.0.0.1:0", &problem));
    assert_int_not_equal(wire_port(server->socket), 0);
    assert_true(wire_connect(client->socket, wire_endpoint(server->socket), &problem));
}

static void part(struct peer *server, struct peer *client)
{
    wire_close(server->socket);
    wire_close(client->socket);
    loop_finish(&loop);
    loop_run(&loop);
}

static void run_until(const size_t *counter, size_t goal)
{
    while (*counter < goal)
        uv_run(&loop.uv, UV_RUN_ONCE);
}

static void send_news(struct peer *peer, size_t frame_count)
{
    struct slice frames[2 * WIRE_FRAMES_MAX];
    for (size_t i = 0; i < frame_count; i++)
        frames[i] = SLICE("news");
    assert_true(wire_send(peer->socket, frames, frame_count));
}

TEST(no_signal_is_lost_between_sends_and_reads)
{
    struct peer server, client;
    join(&server, ZMQ_ROUTER, &client, ZMQ_DEALER);
    server.echoes = client.echoes = true;
    send_news(&client, 2);
    run_until(&client.messages, 500);
    assert_int_equal(server.frames, 3);
    assert_int_equal(client.frames, 2);
    part(&server, &client);
}

TEST(a_flood_comes_in_batches)
{
    struct peer server, client;
    join(&server, ZMQ_PULL, &client, ZMQ_PUSH);
    for (int i = 0; i < 5000; i++)
        send_news(&client, 1);

    /* A turn of the loop reads a batch when it is idle, and another when it polls. */
    while (server.messages < 5000) {
        size_t before = server.messages;
        uv_run(&loop.uv, UV_RUN_ONCE);
        assert_in_range(server.messages - before, 0, 2 * 256);
    }
    part(&server, &client);
}

TEST(frames_are_bounded_in_number_and_size)
{
    struct peer server, client;
    join(&server, ZMQ_PULL, &client, ZMQ_PUSH);
    send_news(&client, WIRE_FRAMES_MAX + 3);
    run_until(&server.messages, 1);
    assert_true(server.truncated);
    assert_int_equal(server.frames, WIRE_FRAMES_MAX);

    static const char large[2 * KIB];
    assert_true(wire_send(client.socket, &(struct slice){large, sizeof large}, 1));
    run_until(&server.disconnects, 1);
    assert_int_equal(server.messages, 1);
    part(&server, &client);
}

TEST(a_socket_may_close_in_its_own_callback)
{
    struct peer server, client;
    join(&server, ZMQ_PULL, &client, ZMQ_PUSH);
    run_until(&client.connects, 1);
    server.closes = true;
    send_news(&client, 1);
    send_news(&client, 1);
    run_until(&client.disconnects, 1);
    assert_int_equal(server.messages, 1);
    part(&server, &client);
}

TEST(a_port_in_use_is_reported)
{
    struct peer server, client;
    join(&server, ZMQ_PUB, &client, ZMQ_SUB);
    assert_true(wire_subscribe(client.socket, SLICE("")));
    assert_false(wire_bind(client.socket, wire_endpoint(server.socket), &problem));
    assert_non_null(strstr(problem.message, "in use"));
    part(&server, &client);
}

RUN_TESTS(CASE(no_signal_is_lost_between_sends_and_reads), CASE(a_flood_comes_in_batches),
          CASE(frames_are_bounded_in_number_and_size), CASE(a_socket_may_close_in_its_own_callback),
          CASE(a_port_in_use_is_reported))
