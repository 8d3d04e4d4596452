#include "load/request.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    BYTES_PER_EXCHANGE = 8192,
    MESSAGE_BYTES_MIN = 96,
    STAMP_BYTES = 16
};

static const char *const words[] = {
    "the",     "of",       "and",     "to",       "a",        "in",       "is",     "that",
    "for",     "it",       "with",    "as",       "we",       "on",       "this",   "not",
    "report",  "customer", "because", "question", "number",   "between",  "system", "change",
    "morning", "example",  "should",  "before",   "together", "delivery", "answer", "important",
};

/* Escapes and UTF-8 take a JSON scanner off its fastest path, as they do in real prompts. */
static const char *const breaks[] = {
    ", ", ", ", ". ", ". ", ".\\n", ".\\n\\n", " \\\"as agreed\\\" ", " \xe2\x80\x94 ",
};

/* Scatters neighbouring values. Each step can be undone, so no two inputs give the same output. */
static uint64_t scramble(uint64_t value)
{
    for (int round = 0; round < 3; round++) {
        value *= 0x9e3779b97f4a7c15;
        value ^= value >> 32;
    }
    return value;
}

/* Fills up to `end` with words. One gap in eight is a break: an escape every 100 bytes or so. */
static char *write_text(char *cursor, char *end, uint64_t *seed)
{
    for (;;) {
        uint64_t draw = scramble((*seed)++);
        const char *word = words[draw % (sizeof words / sizeof *words)];
        const char *gap = " ";
        if ((draw >> 16) % 8 == 0)
            gap = breaks[(draw >> 32) % (sizeof breaks / sizeof *breaks)];

        if (strlen(word) + strlen(gap) >= (size_t)(end - cursor))
            break;
        cursor = stpcpy(stpcpy(cursor, word), gap);
    }
    memset(cursor, '.', (size_t)(end - cursor));
    return end;
}

/* A system message and a question, then more exchanges for a larger body. Always even. */
static size_t message_count_for(const struct request_shape *shape, size_t turns)
{
    size_t count =
        shape->messages ? shape->messages : 4 + 2 * (shape->body_bytes / BYTES_PER_EXCHANGE);
    count = roundup(count, 2 * turns);
    return count < REQUEST_MESSAGES_MAX ? count : REQUEST_MESSAGES_MAX;
}

static const char *role_at(size_t position)
{
    if (position == 0)
        return "system";
    return position % 2 == 1 ? "user" : "assistant";
}

static void write_body(struct request *request, const struct request_shape *shape, uint64_t seed)
{
    char tail[128];
    int tail_bytes = snprintf(
        tail, sizeof tail, "],\"model\":\"bench-model\",\"max_tokens\":%zu%s}", shape->max_tokens,
        shape->stream ? ",\"stream\":true,\"stream_options\":{\"include_usage\":true}" : "");
    char *messages_end = request->body + request->body_bytes - tail_bytes;

    /* The messages come first, so a router must pass all of them to learn the model. */
    char *cursor = stpcpy(request->body, "{\"messages\":[");
    for (size_t i = 0; i < request->message_count; i++) {
        char *end = cursor + (size_t)(messages_end - cursor) / (request->message_count - i);
        cursor += sprintf(cursor, "%s{\"role\":\"%s\",\"content\":\"", i ? "," : "", role_at(i));
        request->text_offsets[i] = (size_t)(cursor - request->body);
        cursor += sprintf(cursor, "%*s ", STAMP_BYTES, "");
        cursor = stpcpy(write_text(cursor, end - 2, &seed), "\"}");
        request->end_offsets[i] = (size_t)(cursor - request->body);
    }
    stpcpy(cursor, tail);
}

void request_build(struct request *request, const struct request_shape *shape, uint64_t seed)
{
    /* Turn k of n sends k/n of the whole, so their mean is (n + 1) / 2n of it. */
    request->turns = shape->grows ? REQUEST_TURNS : 1;
    request->body_bytes = shape->body_bytes * 2 * request->turns / (request->turns + 1);
    request->key_count = shape->keys;
    request->message_count = message_count_for(shape, request->turns);
    if (request->body_bytes < request->message_count * MESSAGE_BYTES_MIN)
        errx(EXIT_FAILURE, "each message needs %d bytes of the body", MESSAGE_BYTES_MIN);

    request->body = malloc(request->body_bytes + 1);
    if (!request->body)
        err(EXIT_FAILURE, "malloc");
    write_body(request, shape, scramble(seed));
}

void request_release(struct request *request)
{
    free(request->body);
}

void request_stamp(struct request *request, uint64_t serial)
{
    uint64_t value = scramble(serial);
    request->key = value % request->key_count;

    char stamp[STAMP_BYTES];
    for (size_t i = 0; i < STAMP_BYTES; i++)
        stamp[i] = (char)('a' + ((value >> (4 * i)) & 15));

    for (size_t i = 0; i < request->message_count; i++)
        memcpy(request->body + request->text_offsets[i], stamp, sizeof stamp);
}

void request_compose(struct request *request, size_t turn, struct iovec parts[REQUEST_PARTS])
{
    size_t messages = request->message_count * (turn + 1) / request->turns;
    size_t tail_offset = request->end_offsets[request->message_count - 1];
    parts[1] = (struct iovec){request->body, request->end_offsets[messages - 1]};
    parts[2] = (struct iovec){request->body + tail_offset, request->body_bytes - tail_offset};

    int head_bytes = snprintf(request->head, sizeof request->head,
                              "POST /v1/chat/completions HTTP/1.1\r\n"
                              "Host: 127.0.0.1\r\n"
                              "User-Agent: bench_load\r\n"
                              "Accept: application/json\r\n"
                              "Authorization: Bearer sk-%zu\r\n"
                              "Content-Type: application/json\r\n"
                              "Content-Length: %zu\r\n\r\n",
                              request->key, parts[1].iov_len + parts[2].iov_len);
    parts[0] = (struct iovec){request->head, (size_t)head_bytes};
}
