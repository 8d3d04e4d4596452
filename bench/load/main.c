/*
 * bench_load: a closed-loop chat client. Each connection sends its next request when the last reply
 * is complete. Prints "started" once the load is on, and then one line of JSON if every request
 * succeeded. It exits at the first that did not.
 */
#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "common/loopback.h"
#include "load/options.h"
#include "load/reply.h"
#include "load/samples.h"

enum {
    EVENTS_PER_WAIT = 256,
    INPUT_BYTES = 8192
};

struct client {
    int socket;
    uint32_t watched;

    struct request request;
    size_t turn;
    struct iovec parts[REQUEST_PARTS]; /* What is still to be sent. */
    double waiting_since_s;            /* For the reply, or for a stream's next event. */

    struct reply reply;
    size_t input_bytes;
    char input[INPUT_BYTES];
};

struct run {
    struct options options;
    int epoll;
    uint64_t first_serial;
    double start_s;
    size_t chats;
    size_t open_clients;
    size_t completed;
    size_t events;
    struct samples waits;
};

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static bool client_has_unsent(const struct client *client)
{
    return client->parts[REQUEST_PARTS - 1].iov_len > 0;
}

static void client_write(struct run *run, struct client *client)
{
    struct msghdr message = {.msg_iov = client->parts, .msg_iovlen = REQUEST_PARTS};
    ssize_t sent = sendmsg(client->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN)
        err(EXIT_FAILURE, "send");
    for (struct iovec *part = client->parts; sent > 0; part++) {
        size_t taken = MIN((size_t)sent, part->iov_len);
        *part = (struct iovec){(char *)part->iov_base + taken, part->iov_len - taken};
        sent -= (ssize_t)taken;
    }

    uint32_t wanted = client_has_unsent(client) ? EPOLLIN | EPOLLOUT : EPOLLIN;
    if (wanted != client->watched)
        loopback_watch(run->epoll, EPOLL_CTL_MOD, client->socket, wanted, client);
    client->watched = wanted;
}

static bool is_over(const struct run *run)
{
    return run->chats == run->options.chats ||
           (now_s() - run->start_s) * 1000 >= (double)run->options.duration_ms;
}

static void client_start_next(struct run *run, struct client *client)
{
    if (client->turn == 0 && is_over(run)) {
        close(client->socket);
        run->open_clients--;
        return;
    }
    if (client->turn == 0)
        request_stamp(&client->request, run->options.holds ? 0 : run->first_serial + run->chats++);

    request_compose(&client->request, client->turn, client->parts);
    client->turn = (client->turn + 1) % client->request.turns;
    client->reply = (struct reply){0};
    client->waiting_since_s = now_s();
    client_write(run, client);
}

static void client_finish(struct run *run, struct client *client)
{
    if (client_has_unsent(client))
        errx(EXIT_FAILURE, "a reply came before its request was sent in full");
    if (run->options.shape.stream) {
        reply_expect_stream(&client->reply, run->options.shape.max_tokens);
    } else {
        samples_add(&run->waits, now_s() - client->waiting_since_s);
        reply_expect_json(&client->reply);
    }

    run->completed++;
    run->events += client->reply.events;
    client_start_next(run, client);
}

/* Events that came together each count, the later ones with no gap. */
static void client_time_events(struct run *run, struct client *client, size_t earlier_events)
{
    for (size_t event = earlier_events; event < client->reply.events; event++) {
        double time_s = now_s();
        if (event > 0)
            samples_add(&run->waits, time_s - client->waiting_since_s);
        client->waiting_since_s = time_s;
    }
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

    size_t earlier_events = client->reply.events;
    size_t taken = reply_feed(&client->reply, client->input, client->input_bytes);
    client_time_events(run, client, earlier_events);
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
    run->open_clients++;
    loopback_watch(run->epoll, EPOLL_CTL_ADD, client->socket, client->watched, client);
}

static void poll_clients(struct run *run)
{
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

static void announce_start(void)
{
    puts("started");
    fflush(stdout);
}

static void run_to_completion(struct run *run, struct client *clients)
{
    for (size_t i = 0; i < run->options.connections; i++)
        client_open(run, &clients[i], i);

    announce_start();
    run->start_s = now_s();
    for (size_t i = 0; i < run->options.connections; i++)
        client_start_next(run, &clients[i]);
    while (run->open_clients > 0)
        poll_clients(run);

    double seconds = now_s() - run->start_s;
    printf("{\"requests\":%zu,\"events\":%zu,\"seconds\":%.3f,\"p50_us\":%.1f,\"p99_us\":%.1f}\n",
           run->completed, run->events, seconds, samples_quantile(&run->waits, 0.5) * 1e6,
           samples_quantile(&run->waits, 0.99) * 1e6);
}

/* One by one, so that a proxy's memory shows its streams and not a crowd of bodies in transit. */
static _Noreturn void hold_streams(struct run *run, struct client *clients)
{
    for (size_t i = 0; i < run->options.connections; i++) {
        client_open(run, &clients[i], 0);
        client_start_next(run, &clients[i]);
        while (clients[i].reply.events == 0)
            poll_clients(run);
    }
    announce_start();
    for (;;)
        poll_clients(run);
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

int main(int argc, char **argv)
{
    struct run run = {.options = options_parse(argc, argv), .epoll = epoll_create1(0)};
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
    if (run.options.holds)
        hold_streams(&run, clients);
    run_to_completion(&run, clients);

    for (size_t i = 0; i < run.options.connections; i++)
        request_release(&clients[i].request);
    free(clients);
    free(run.waits.values);
    return EXIT_SUCCESS;
}
