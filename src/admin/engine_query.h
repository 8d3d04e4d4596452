/* A route that has to ask engines before it can answer. Private to this folder. */
#pragma once

#include "proxy/fanout.h"
#include "proxy/respond.h"

struct engine_query;

struct engine_query_plan {
    /* An operator's Authorization is the router's own, so for those the engines' key is sent. */
    bool is_for_admins;
    double timeout_s;

    /* Sees each answer before it is kept. False disregards it. May be NULL. */
    bool (*heard)(struct engine_query *query, struct engine *engine, const char *path,
                  const struct http_fetched *answer);

    /* Must end the exchange. */
    void (*finished)(struct engine_query *query);

    /* Called however the query ends, and before its reply. May be NULL. */
    void (*release)(struct engine_query *query);
};

struct engine_query {
    struct engine_query_plan plan;
    struct proxy *proxy;
    struct http_exchange *exchange;
    struct request_id id;
    struct fanout *fanout;

    /* The route's own; the query frees the path. */
    struct engine *engine;
    struct buffer path;

    /* The first answer that was no success or, while there is none, the last. */
    struct {
        struct engine *engine;
        struct http_fetched answer;
        struct buffer body;
    } kept;
    size_t answers;
    size_t failures;
};

/* Each question is sent the request's id, and each POST its body. NULL means it was refused. */
struct engine_query *engine_query_start(struct proxy *proxy, struct http_exchange *exchange,
                                        const struct engine_query_plan *plan);

/* Borrows `method` and `path`. Running out of memory counts as the engine's failure. */
void engine_query_ask(struct engine_query *query, struct engine *engine, const char *method,
                      const char *path);

/* Ends the exchange, and frees `body`. */
void engine_query_respond(struct engine_query *query, int status, const char *content_type,
                          struct buffer *body);

/* Ends the exchange with the kept answer, or with why there was none. */
void engine_query_relay(struct engine_query *query);

static inline bool answer_is_success(const struct http_fetched *answer)
{
    return answer->status >= 200 && answer->status < 300;
}
