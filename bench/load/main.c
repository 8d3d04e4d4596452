/*
 * bench_load: a closed-loop chat client. Each connection sends its next request when the last reply
 * is complete. Prints one line of JSON if every request succeeded, and exits at the first that
 * did not.
 */
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "common/argument.h"
#include "common/loopback.h"
#include "load/reply.h"
#include "load/request.h"

enum {
    EVENTS_PER_WAIT = 256,
    INPUT_BYTES = 8192
};

struct options {
    uint16_t port;
    size_t connections;
    size_t requests;
    unsigned timeout_s;
    struct request_shape shape;
};

struct client {
    int socket;
    uint32_t watched;

    struct request request;
    size_t sent_bytes;

    struct reply reply;
    size_t input_bytes;
    char input[INPUT_BYTES];
};

struct run {
    struct options options;
    int epoll;
    uint64_t first_serial;
    size_t started;
    size_t completed;
    size_t events;
};

static _Noreturn void exit_with_usage(void)
{
    errx(EXIT_FAILURE, "usage: bench_load --port N [--connections N] [--requests N] "
                       "[--body-bytes N] [--max-tokens N] [--stream] [--timeout-seconds N]");
}

static struct options parse_options(int argc, char **argv)
{
    static const struct option known[] = {
        {"port", required_argument, NULL, 'p'},
        {"connections", required_argument, NULL, 'c'},
        {"requests", required_argument, NULL, 'r'},
        {"body-bytes", required_argument, NULL, 'b'},
        {"max-tokens", required_argument, NULL, 'm'},
        {"stream", no_argument, NULL, 's'},
        {"timeout-seconds", required_argument, NULL, 't'},
        {0},
    };
    struct options options = {
        .connections = 1,
        .requests = 1,
        .timeout_s = 60,
        .shape = {.body_bytes = 1024, .max_tokens = 16},
    };

    for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        switch (letter) {
        case 'p':
            options.port = (uint16_t)argument_number("--port", optarg, 1, UINT16_MAX);
            break;
        case 'c':
            options.connections = argument_number("--connections", optarg, 1, 10000);
            break;
        case 'r':
            options.requests = argument_number("--requests", optarg, 1, 100000000);
            break;
        case 'b':
            options.shape.body_bytes =
                argument_number("--body-bytes", optarg, REQUEST_BODY_BYTES_MIN, 64 << 20);
            break;
        case 'm':
            options.shape.max_tokens = argument_number("--max-tokens", optarg, 1, 100000);
            break;
        case 's':
            options.shape.stream = true;
            break;
        case 't':
            options.timeout_s = (unsigned)argument_number("--timeout-seconds", optarg, 1, 3600);
            break;
        default:
            exit_with_usage();
        }
    }
    if (options.port == 0 || optind != argc)
        exit_with_usage();
    return options;
}

static void client_write(struct run *run, struct client *client)
{
    ssize_t sent = send(client->socket, client->request.bytes + client->sent_bytes,
                        client->request.size - client->sent_bytes, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN)
        err(EXIT_FAILURE, "send");
    if (sent > 0)
        client->sent_bytes += (size_t)sent;

    uint32_t wanted = client->sent_bytes < client->request.size ? EPOLLIN | EPOLLOUT : EPOLLIN;
    if (wanted != client->watched)
        loopback_watch(run->epoll, EPOLL_CTL_MOD, client->socket, wanted, client);
    client->watched = wanted;
}

static void client_start_next(struct run *run, struct client *client)
{
    if (run->started == run->options.requests) {
        close(client->socket);
        return;
    }
    request_stamp(&client->request, run->first_serial + run->started++);
    client->sent_bytes = 0;
    client->reply = (struct reply){0};
    client_write(run, client);
}

static void client_finish(struct run *run, struct client *client)
{
    if (client->sent_bytes < client->request.size)
        errx(EXIT_FAILURE, "a reply came before its request was sent in full");
    if (run->options.shape.stream)
        reply_expect_stream(&client->reply, run->options.shape.max_tokens);
    else
        reply_expect_json(&client->reply);

    run->completed++;
    run->events += client->reply.events;
    client_start_next(run, client);
}

static void client_read(struct run *run, struct client *client)
{
    if (client->input_bytes == sizeof client->input)
        errx(EXIT_FAILURE, "a reply's head is over %d bytes", INPUT_BYTES);

    ssize_t received = recv(client->socket, client->input + client->input_bytes,
                            sizeof client->input - client->input_bytes, MSG_DONTWAIT);
    if (received < 0 && errno == EAGAIN)
        return;
    if (received < 0)
        err(EXIT_FAILURE, "recv");
    if (received == 0)
        errx(EXIT_FAILURE, "a connection closed before its reply was complete");
    client->input_bytes += (size_t)received;

    size_t taken = reply_feed(&client->reply, client->input, client->input_bytes);
    client->input_bytes -= taken;
    memmove(client->input, client->input + taken, client->input_bytes);
    if (client->reply.state == REPLY_COMPLETE)
        client_finish(run, client);
}

static void client_open(struct run *run, struct client *client, uint64_t seed)
{
    request_build(&client->request, &run->options.shape, seed);
    client->socket = loopback_connect(run->options.port);
    client->watched = EPOLLIN;
    loopback_watch(run->epoll, EPOLL_CTL_ADD, client->socket, client->watched, client);
}

static void run_to_completion(struct run *run)
{
    while (run->completed < run->options.requests) {
        struct epoll_event events[EVENTS_PER_WAIT];
        int count = epoll_wait(run->epoll, events, EVENTS_PER_WAIT, -1);
        if (count < 0 && errno != EINTR)
            err(EXIT_FAILURE, "epoll_wait");

        for (int i = 0; i < count; i++) {
            if (events[i].events & EPOLLOUT)
                client_write(run, events[i].data.ptr);
            if (events[i].events != EPOLLOUT)
                client_read(run, events[i].data.ptr);
        }
    }
}

/* A signal also ends a connect that hangs, which a deadline on epoll_wait would not. */
static void exit_on_timeout(int number)
{
    static const char message[] = "bench_load: timed out\n";

    (void)number;
    ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);
    (void)written;
    _exit(EXIT_FAILURE);
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    struct run run = {.options = parse_options(argc, argv), .epoll = epoll_create1(0)};
    if (run.epoll < 0)
        err(EXIT_FAILURE, "epoll_create1");
    signal(SIGALRM, exit_on_timeout);
    alarm(run.options.timeout_s);

    /* A router outlives a run, and must not meet an earlier run's prompts. */
    if (getrandom(&run.first_serial, sizeof run.first_serial, 0) < 0)
        err(EXIT_FAILURE, "getrandom");

    struct client *clients = calloc(run.options.connections, sizeof *clients);
    if (!clients)
        err(EXIT_FAILURE, "calloc");
    for (size_t i = 0; i < run.options.connections; i++)
        client_open(&run, &clients[i], i);

    double start_s = now_s();
    for (size_t i = 0; i < run.options.connections; i++)
        client_start_next(&run, &clients[i]);
    run_to_completion(&run);
    printf("{\"requests\":%zu,\"events\":%zu,\"seconds\":%.3f}\n", run.completed, run.events,
           now_s() - start_s);

    for (size_t i = 0; i < run.options.connections; i++)
        request_release(&clients[i].request);
    free(clients);
    return EXIT_SUCCESS;
}
