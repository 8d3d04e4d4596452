/* A listening socket that deals its connections out evenly to servers on any loops. */
#pragma once

#include "base/problem.h"
#include "http/server.h"

struct http_listener;

/* Claims the address, and refuses connections until started. NULL means `problem` is set. */
struct http_listener *http_listener_open(const char *host, uint16_t port, struct problem *problem);

/* The same, but other processes that do so too may have the port, and a part of its clients. */
struct http_listener *http_listener_share(const char *host, uint16_t port, struct problem *problem);

/* Once started: such as https://127.0.0.1:8001, with the port picked if 0 was asked for. */
const char *http_listener_url(const struct http_listener *listener);

/* On the loop of the first server, which does the accepting. Borrows `servers`. */
bool http_listener_start(struct http_listener *listener, struct http_server *const *servers,
                         size_t count, struct problem *problem);

/*
 * Deals out the connections still in the backlog, which closing would reset. On that same loop if
 * it was started, and before any of the others finishes. Accepts NULL.
 */
void http_listener_close(struct http_listener *listener);
