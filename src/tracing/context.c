#include "tracing/context.h"

#include <inttypes.h>

/* The standard allows only lower case. */
static bool take_hex(struct slice *rest, size_t digits, uint64_t *value)
{
    if (rest->length < digits)
        return false;
    *value = 0;
    for (size_t i = 0; i < digits; i++) {
        char digit = rest->data[i];
        if (hex_digit_value(digit) < 0 || (digit >= 'A' && digit <= 'F'))
            return false;
        *value = *value << 4 | (uint64_t)hex_digit_value(digit);
    }
    *rest = slice_after(*rest, digits);
    return true;
}

bool trace_context_parse(struct slice text, struct trace_context *context)
{
    struct trace_context read = {0};
    uint64_t version;
    uint64_t flags;
    if (!take_hex(&text, 2, &version) || !slice_skip(&text, "-") ||
        !take_hex(&text, 16, &read.trace_id[0]) || !take_hex(&text, 16, &read.trace_id[1]) ||
        !slice_skip(&text, "-") || !take_hex(&text, 16, &read.span_id) || !slice_skip(&text, "-") ||
        !take_hex(&text, 2, &flags))
        return false;

    /* A later version may add fields. */
    bool ends_well = text.length == 0 || (version > 0 && text.data[0] == '-');
    if (!ends_well || version == 0xff || !(read.trace_id[0] | read.trace_id[1]) || !read.span_id)
        return false;
    read.sampled = flags & 1;
    *context = read;
    return true;
}

void trace_context_write(const struct trace_context *context, struct buffer *head)
{
    buffer_printf(head, "traceparent: 00-%016" PRIx64 "%016" PRIx64 "-%016" PRIx64 "-0%d\r\n",
                  context->trace_id[0], context->trace_id[1], context->span_id, context->sampled);
}

static uint64_t new_id(struct random *random)
{
    uint64_t id = random_next(random);
    return id ? id : 1;
}

struct trace_context trace_context_child(const struct trace_context *parent, struct random *random)
{
    struct trace_context child = *parent;
    child.span_id = new_id(random);
    return child;
}

struct trace_context trace_context_enter(const struct trace_context *parent, struct sampler sampler,
                                         struct random *random)
{
    struct trace_context context = trace_context_child(parent, random);
    if (!parent->span_id) {
        context.trace_id[0] = new_id(random);
        context.trace_id[1] = new_id(random);
    }

    /* The choice follows from the id, so that replicas agree about a trace. */
    if (!parent->span_id || sampler.ignores_parent)
        context.sampled = (double)(context.trace_id[1] >> 11) * 0x1p-53 < sampler.ratio;
    return context;
}
