/* The address of an HTTP server, with an optional path that prefixes every request. */
#pragma once

#include "base/problem.h"
#include "base/slice.h"

struct buffer;
struct tls_context;

struct url {
    char text[512];      /* As given, less any trailing slash or /v1. */
    char authority[272]; /* For the Host header. */
    char host[256];      /* Without brackets. */
    char path[240];
    uint16_t port;
    bool tls;
    uint64_t origin; /* Equal for URLs that can share a connection. */

    /* Borrowed, for a server with trust of its own and a pool of its own. NULL: the engines'. */
    struct tls_context *tls_context;
};

bool url_parse(struct slice text, struct url *url, struct problem *problem);

/* A host as it stands before a port: in brackets, if it is an IPv6 address. */
struct bracketed {
    char text[258];
};

struct bracketed url_bracket(const char *host);

/* Takes the ending off a name such as URL@3, and returns that rank; or -1 if it has none. */
int url_cut_rank(struct slice *name);

/* Takes one byte, or one percent escape, from `rest`, which is not empty. */
char url_take_decoded(struct slice *rest);

/* Appends `text` with all but letters, digits and `-._~` escaped, for a path or a query. */
void url_escape(struct buffer *out, struct slice text);
