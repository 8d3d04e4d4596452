#include "proxy/held_reply.h"

#include "http/server.h"

#include <stdlib.h>

/* Every stream is held briefly, and must not fail because uploads have taken the whole budget. */
#define FREE_BYTES_MAX (16 * KIB)

static struct slice move_slice(struct slice slice, const struct buffer *from, const char *to)
{
    return (struct slice){to + (slice.data - from->data), slice.length};
}

struct held_reply *held_reply_create(const struct http_head *head, struct budget *budget)
{
    struct held_reply *reply = malloc(sizeof *reply + head->text.length);
    if (!reply)
        return NULL;

    char *text = memcpy(reply + 1, head->text.data, head->text.length);
    *reply = (struct held_reply){.head = *head, .budget = budget};
    reply->head.text = (struct buffer){0};
    reply->head.start_line = move_slice(head->start_line, &head->text, text);
    reply->head.headers = move_slice(head->headers, &head->text, text);
    return reply;
}

bool held_reply_append(struct held_reply *reply, struct slice body, bool last)
{
    size_t length = reply->body.length + body.length;
    size_t charge = length > FREE_BYTES_MAX ? body.length : 0;
    if (!budget_take_within(reply->budget, charge, http_body_ceiling(reply->budget->limit, length)))
        return false;
    reply->charged_bytes += charge;
    reply->whole = last;
    buffer_append(&reply->body, body);
    return !reply->body.failed;
}

void held_reply_destroy(struct held_reply *reply)
{
    if (!reply)
        return;
    budget_return(reply->budget, reply->charged_bytes);
    buffer_free(&reply->body);
    free(reply);
}
