/* The routes that engines serve, and what the router knows of each. */
#pragma once

#include "api/decoder.h"
#include "api/path.h"

enum route_kind {
    ROUTE_INFERENCE,        /* The model runs, so the engine may cache the prompt. */
    ROUTE_FOLLOWS_OBJECT,   /* It reads, changes or ends something that one engine holds. */
    ROUTE_COMPUTES_NOTHING, /* It is proxied, but the model does not run. */
    ROUTE_CONTROL,          /* It is for an engine's operator, and is not proxied. */
};

/* What is created on one engine and later named by its id. */
enum object_kind {
    OBJECT_NONE,
    OBJECT_RESPONSE,
    OBJECT_VIDEO,
    OBJECT_MESH,
    OBJECT_IMAGE,
    OBJECT_VOICE,
    OBJECT_ROLLOUT,
    OBJECT_SESSION,
    OBJECT_ACTION_SESSION,
    OBJECT_KIND_COUNT,
};

/* How a body says how many tokens to generate. */
enum output_limit {
    LIMIT_NONE, /* The body has no limit that the router knows, so the request is never split. */
    LIMIT_MAX_TOKENS,
    LIMIT_MAX_OUTPUT_TOKENS,
    LIMIT_SAMPLING_PARAMS,
};

struct endpoint {
    const char *route;      /* The path, or "other". It may end in {id}, and is a metric label. */
    uint64_t prompt_fields; /* FIELD_BIT of each member that can be part of the prompt. */
    enum route_kind kind;
    bool answers_early;            /* The reply comes before the work, which goes on unseen. */
    const struct decoder *decoder; /* NULL if its replies are of no API that we know. */

    /* Most engines lack this spelling, so the client is told to use the one under /v1. */
    bool lacks_v1;

    /* The body must be JSON or a form, may have to name a model, and may go to a provider. */
    bool is_strict;

    /* Some routes refuse members that they do not know, so only these edits are ever made. */
    bool takes_priority;
    bool ignores_salt; /* vLLM takes no `cache_salt` on it, though it caches the prompt. */
    enum output_limit output_limit;

    enum object_kind creates; /* What the id in its reply names. */
    enum object_kind follows; /* What an id in its path or body names. */
    bool lists_objects;       /* A GET shows what every client has created on the engine. */

    /* How to get its prompt's tokens. */
    bool is_chat;           /* Its `messages` are OpenAI's. */
    const char *text_field; /* The member that holds a plain prompt, or NULL. */
    unsigned render_bit;    /* Unique to it, if vLLM has a /render route beneath it; else zero. */
};

static inline const struct decoder *endpoint_decoder(const struct endpoint *endpoint)
{
    return endpoint->decoder ? endpoint->decoder : &decoder_plain;
}

/* Stands for every proxied path that has no row. */
extern const struct endpoint endpoint_other;

extern const struct endpoint endpoints[];
extern const size_t endpoint_count;

/* Takes a normalised path. NULL means that the path is not proxied. */
const struct endpoint *endpoint_find(struct slice path);

/* The part of a normalised path from the route's {id} to the end; or absent. */
struct slice endpoint_parameter(const struct endpoint *endpoint, struct slice path);

/* If not, the prompt is guessed from the members of other routes, or else is the body's bytes. */
bool endpoint_knows_prompt(const struct endpoint *endpoint);
