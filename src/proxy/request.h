/*
 * A request on its way through the proxy. Private to this folder.
 *
 *     key.c     lookup.c     dispatch.c       relay.c     request.c
 *     key   ->  look up  ->  place -> send -> relay   ->  finish
 *                              ^--- retry -'
 *
 * Each step ends by calling the next, by waiting for an event, or by finishing the request. After
 * request_finish or request_fail the request is gone, so either is the last thing a caller does.
 */
#pragma once

#include "api/events.h"
#include "api/inspection.h"
#include "api/usage.h"
#include "http/call.h"
#include "proxy/proxy.h"
#include "proxy/request_id.h"

enum {
    QUOTED_MODEL_BYTES_MAX = 200
};

/* How a request can end: identifier, `error_type` label, and status if the router has to answer. */
/* clang-format off */
#define OUTCOMES(X) \
    X(SUCCESS, NULL, 0) \
    X(ENGINE_REFUSAL, "non_retryable_error", 0) \
    X(CLIENT_LEFT, "client_closed", 0) \
    X(INVALID, "invalid_request", 400) \
    X(UNKNOWN_MODEL, "model_not_found", 404) \
    X(ENGINE_FAILURE, "backend_error", 502) \
    X(NO_ENGINE, "no_available_workers", 503) \
    X(EXHAUSTED, "router_exhausted", 503) \
    X(TIMEOUT, "timeout", 504)

#define AS_OUTCOME(identifier, label, status) OUTCOME_##identifier,
enum outcome { OUTCOMES(AS_OUTCOME) };
/* clang-format on */

/* The request's business with one engine at a time, over one or more attempts. */
struct leg {
    struct request *request;
    struct lease lease;
    struct http_call *call;
    struct splice body;
    double started_s;     /* Of this attempt. */
    struct buffer failed; /* Pointers to the engines of earlier ones. */
};

struct relay {
    int status; /* Zero until the client has been given a head. */
    bool events;
    bool readable; /* Text that may hold usage. */
    bool open_ended;
    struct event_framer framer;
    struct usage_reader usage;
};

struct request {
    struct proxy *proxy;
    struct http_exchange *exchange; /* NULL once the reply has ended or the client has left. */
    const struct endpoint *endpoint;
    struct request_id id;
    double arrived_s;

    /* Freed when the reply begins, so that an open stream costs the same whatever its prompt. */
    struct http_request incoming;
    struct inspection inspection;
    struct lookup *lookup;
    struct exact_knowledge exact;

    bool on_helper; /* A helper thread is reading the body, and nothing may free it. */
    struct model *model;
    const struct policy *policy;
    unsigned needs;
    bool may_ask_feeds;  /* They held something when the request came. */
    uint32_t text_bytes; /* Of the prompt, if it is all text. */

    struct leg leg;
    struct relay relay;
};

void request_key(struct request *request);
void request_look_up(struct request *request, const struct pool *pool);
void request_dispatch(struct request *request);

/* The targets for the model that the request names. NULL means that the model is unknown. */
const struct pool *request_pool(const struct request *request, const struct fleet_view *view);

/* Clears `on_helper`. False means that the client left meanwhile, and the request has finished. */
bool request_back_from_helper(struct request *request);

void lookup_free(struct lookup *lookup); /* Accepts NULL. */

/* Counts the attempt, closes its connection if that is still open, and returns its lease. */
void leg_end_attempt(struct leg *leg, bool succeeded);

void relay_receive(void *leg, const struct http_head *head, struct slice body, bool last);

/* Ends a reply that has begun, in a way that the client cannot take for success. */
void relay_break(struct request *request, int status, const char *message);

void request_free_input(struct request *request);

/* The only way a request ends. Its exchange has been ended, or has closed. */
void request_finish(struct request *request, enum outcome outcome);

/* Tells the client why, and finishes. */
void request_fail(struct request *request, enum outcome outcome, const char *format, ...)
    PRINTF_LIKE(3);
