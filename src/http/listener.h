/* A listening socket that deals its connections out evenly to servers on any loops. */
#pragma once

#include "base/problem.h"
#include "http/server.h"

struct http_listener;

/* Claims the address, and refuses connections until started. NULL means `problem` is set. */
struct http_listener *http_listener_open(const char *host, uint16_t port, struct problem *problem);

/* Such as http://127.0.0.1:8001, with the port that was picked if 0 was asked for. */
const char *http_listener_url(const struct http_listener *listener);

/* On the loop of the first server, which does the accepting. Borrows `servers`. */
bool http_listener_start(struct http_listener *listener, struct http_server *const *servers,
                         size_t count, struct problem *problem);

/* On that same loop if it was started, and before any of the others finishes. Accepts NULL. */
void http_listener_close(struct http_listener *listener);
