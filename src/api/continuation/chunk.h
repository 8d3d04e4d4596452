/* What one event of a generated reply says, in the same terms for every API. */
#pragma once

#include "api/continuation/obstacle.h"
#include "api/endpoint.h"
#include "base/json.h"

enum stream_api {
    STREAM_OTHER,
    STREAM_CHAT,
    STREAM_COMPLETION,
    STREAM_MESSAGES,
    STREAM_RESPONSES,
};

enum stream_api stream_api_of(const struct endpoint *endpoint);

/* In these APIs, text stands in a block that other events open and close. */
static inline bool stream_has_blocks(enum stream_api api)
{
    return api == STREAM_MESSAGES || api == STREAM_RESPONSES;
}

/* In the order in which a reply has them. */
enum channel {
    CHANNEL_REASONING,
    CHANNEL_CONTENT,
    CHANNEL_COUNT,
};

/* Its values last until the thread's next json_parse, and are absent where the event lacks them. */
struct chunk {
    enum obstacle obstacle; /* Why a stream cannot be continued after this event, if it cannot. */
    bool opens_reply;       /* The event only introduces the reply, or the item of its text. */
    bool opens_text;

    struct json root;
    struct json reply; /* The object that has the reply's id, time and model. */
    struct json choice;
    struct json finish_reason;
    struct json texts[CHANNEL_COUNT];
    struct json reasoning_copy; /* Some vLLM releases give the reasoning under two names. */
};

void chunk_read(struct chunk *chunk, enum stream_api api, struct slice data);

static inline struct json json_first(struct json array)
{
    struct json item = {0};
    struct json_cursor at = json_items(array);
    return json_next_item(&at, &item) ? item : (struct json){0};
}

/* Whether the value is anything but absent, null, false or empty. */
bool json_says_something(struct json value);
