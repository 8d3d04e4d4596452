/* production-stack's line for each dispatch. Tools parse it, so its wording is fixed. */
#include "proxy/observe/observers.h"

#include "base/clock.h"
#include "base/log.h"

#include <math.h>

enum {
    SESSION_BYTES_MAX = 1024 /* A longer id would push the rest out of the line. */
};

bool routing_log_is_on(const struct options *options)
{
    return options->logs_routing && log_wants(LOG_INFO);
}

/* Sessions can be told apart by their API keys, and those must not reach a log. */
static bool names_credential(const char *session_key)
{
    static const char *const words[] = {"auth", "key", "token", "cookie", "secret", "password"};
    for (size_t i = 0; session_key && i < COUNT_OF(words); i++) {
        if (strcasestr(session_key, words[i]))
            return true;
    }
    return false;
}

/* With as many places as `scale` has zeros. printf would double the cost of the line. */
static void append_decimal(struct buffer *line, double value, uint64_t scale)
{
    uint64_t units = (uint64_t)llround(value * (double)scale);
    buffer_append_unsigned(line, units / scale);

    /* A leading 1 keeps the fraction's zeros, and then gives way to the point. */
    size_t point = line->length;
    buffer_append_unsigned(line, scale + units % scale);
    if (!line->failed)
        line->data[point] = '.';
}

void routing_log_write(const struct leg *leg)
{
    const struct request *request = leg->request;
    const struct session *session = &request->input.inspection.key.session;

    struct slice id = buffer_slice(&session->named_text);
    char digest[17];
    if (!session->has_named) {
        id = SLICE("None");
    } else if (names_credential(request->proxy->router->options->session_key)) {
        snprintf(digest, sizeof digest, "%08x", (unsigned)session->named_point);
        id = slice_of(digest);
    }

    struct buffer line = {0};
    buffer_append_text(&line, "Routing request ");
    buffer_append_text(&line, request->id.text);
    buffer_append_text(&line, " with session id ");
    buffer_append(&line, slice_first(id, strnlen(id.data, MIN(id.length, SESSION_BYTES_MAX))));
    buffer_append_text(&line, " to ");
    buffer_append_text(&line, leg->lease.target->engine->url.text);
    buffer_append_text(&line, " at ");
    append_decimal(&line, clock_unix_s(), 1000000);
    buffer_append_text(&line, ", process time = ");
    append_decimal(&line, leg->attempt.started_s - request->arrived_s, 10000);
    if (!line.failed)
        log_write(LOG_INFO, "%.*s", SLICE_PRINT(buffer_slice(&line)));
    buffer_free(&line);
}
