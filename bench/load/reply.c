#include "load/reply.h"

#include <ctype.h>
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "common/head.h"

static size_t take_head(struct reply *reply, const char *data, size_t size)
{
    static const char success[] = "HTTP/1.1 200 ";

    struct head head;
    if (!head_parse(&head, data, size))
        return 0;
    if (strncmp(data, success, strlen(success)) != 0)
        errx(EXIT_FAILURE, "a request failed:\n%.*s", (int)size, data);
    if (!head.chunked && head.content_length == 0)
        errx(EXIT_FAILURE, "a reply has neither chunks nor a length:\n%.*s", (int)size, data);

    reply->chunked = head.chunked;
    reply->remaining_bytes = head.content_length;
    reply->state = head.chunked ? REPLY_CHUNK_SIZE : REPLY_DATA;
    return head.size;
}

static size_t take_chunk_size(struct reply *reply, const char *data, size_t size)
{
    const char *end = memchr(data, '\n', size);
    if (!end)
        return 0;
    if (!isxdigit((unsigned char)*data))
        errx(EXIT_FAILURE, "a chunk does not start with its size");

    reply->remaining_bytes = strtoul(data, NULL, 16);
    reply->last_chunk = reply->remaining_bytes == 0;
    reply->state = reply->last_chunk ? REPLY_DATA_END : REPLY_DATA;
    return (size_t)(end - data) + 1;
}

/* A blank line ends an event. A proxy may cut between its two line feeds. */
static void count_events(struct reply *reply, const char *data, size_t size)
{
    char previous = reply->ending[sizeof reply->ending - 1];
    for (size_t i = 0; i < size; i++) {
        if (data[i] == '\n' && previous == '\n')
            reply->events++;
        previous = data[i];
    }
}

static void remember_ending(struct reply *reply, const char *data, size_t size)
{
    size_t added = size < sizeof reply->ending ? size : sizeof reply->ending;
    size_t kept = sizeof reply->ending - added;
    memmove(reply->ending, reply->ending + added, kept);
    memcpy(reply->ending + kept, data + size - added, added);
}

static size_t take_data(struct reply *reply, const char *data, size_t size)
{
    size_t taken = size < reply->remaining_bytes ? size : reply->remaining_bytes;
    count_events(reply, data, taken);
    remember_ending(reply, data, taken);

    reply->remaining_bytes -= taken;
    if (reply->remaining_bytes == 0)
        reply->state = reply->chunked ? REPLY_DATA_END : REPLY_COMPLETE;
    return taken;
}

static size_t take_data_end(struct reply *reply, const char *data, size_t size)
{
    if (size < 2)
        return 0;
    if (memcmp(data, "\r\n", 2) != 0)
        errx(EXIT_FAILURE, "a chunk does not end where its size says");

    reply->state = reply->last_chunk ? REPLY_COMPLETE : REPLY_CHUNK_SIZE;
    return 2;
}

static size_t take(struct reply *reply, const char *data, size_t size)
{
    switch (reply->state) {
    case REPLY_HEAD:
        return take_head(reply, data, size);
    case REPLY_CHUNK_SIZE:
        return take_chunk_size(reply, data, size);
    case REPLY_DATA:
        return take_data(reply, data, size);
    case REPLY_DATA_END:
        return take_data_end(reply, data, size);
    case REPLY_COMPLETE:
        break;
    }
    errx(EXIT_FAILURE, "%zu bytes follow the end of a reply", size);
}

size_t reply_feed(struct reply *reply, const char *data, size_t size)
{
    size_t offset = 0;
    while (offset < size) {
        size_t taken = take(reply, data + offset, size - offset);
        if (taken == 0)
            break;
        offset += taken;
    }
    return offset;
}

static bool ends_with(const struct reply *reply, const char *text)
{
    size_t length = strlen(text);
    return memcmp(reply->ending + sizeof reply->ending - length, text, length) == 0;
}

void reply_expect_json(const struct reply *reply)
{
    if (!ends_with(reply, "}"))
        errx(EXIT_FAILURE, "a reply does not end as a JSON object does");
}

void reply_expect_stream(const struct reply *reply, size_t tokens)
{
    size_t expected = tokens + 2; /* The usage event and [DONE]. */
    if (reply->events != expected)
        errx(EXIT_FAILURE, "a stream has %zu events, not %zu", reply->events, expected);
    if (!ends_with(reply, "data: [DONE]\n\n"))
        errx(EXIT_FAILURE, "a stream does not end with [DONE]");
}
