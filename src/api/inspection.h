/* The one function that decides what a request body means to the router. */
#pragma once

#include "api/endpoint.h"
#include "api/outline.h"
#include "config/options.h"
#include "key/needs.h"
#include "key/routing_key.h"

/* Each of these overrides the priority in a body. */
#define VLLM_PRIORITY_HEADER "x-vllm-priority"
#define SGLANG_PRIORITY_HEADER "x-override-priority"

enum body_format {
    BODY_NONE,
    BODY_JSON,
    BODY_MULTIPART,
    BODY_OPAQUE,
};

struct inspection_input {
    const struct endpoint *endpoint;
    enum body_format format;
    struct slice content_type;
    struct slice body;
    struct slice headers;
    struct slice (*find_header)(struct slice headers, const char *name);

    const struct options *options;
    uint64_t seed;
    unsigned needs;
    bool may_name_route; /* Otherwise the body already has the name of a real model. */
    bool wants_token_ids;
    bool wants_session_text;
};

/* Its slices borrow the body or `storage`. */
struct inspection {
    struct slice model;      /* Absent if the request names none. */
    struct slice model_json; /* Its place in a JSON body, with the quotes. */
    struct slice object_id;  /* Of what an engine holds, if the body names such a thing. */
    struct slice adapter;    /* From SGLang's `lora_path`, or absent. */
    struct slice salt;
    struct slice salt_list;     /* The JSON text of `cache_salt`, if that is a list. */
    uint32_t output_tokens_max; /* Zero if the request sets no limit. */
    bool streamed;
    bool is_beyond_tokens; /* Feeds go by token ids, which would not identify this prompt. */
    bool is_background;    /* The client has asked to be answered before the work is done. */
    bool is_partial;       /* It names a model route, so it was read only for what follows here. */
    uint64_t conversation; /* For a model route; the same in every process. Zero if unknown. */
    struct routing_key key;
    struct buffer token_ids; /* Of uint32_t, if wanted and the prompt is given as ids. */
    struct outline outline;  /* Has members only if needed, and the body is JSON. */
    bool is_uneditable;      /* It has too many members for that. */
    struct buffer storage[4];
};

enum inspection_status {
    INSPECTION_OK,
    INSPECTION_INVALID,
    INSPECTION_NO_MEMORY,
};

/* Any thread may call. Free the result whatever the status. */
enum inspection_status inspect_body(const struct inspection_input *input, struct inspection *result,
                                    struct problem *problem);
void inspection_free(struct inspection *inspection);
