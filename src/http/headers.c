#include "http/headers.h"

#include "base/clock.h"

#include <stdio.h>

bool http_next_header(struct slice *lines, struct http_header *header)
{
    if (lines->length == 0)
        return false;
    struct slice rest = slice_cut(lines, '\n');
    header->line = (struct slice){rest.data, rest.length + 1};
    header->name = slice_cut(&rest, ':');
    header->value = slice_trim(rest);
    return true;
}

struct slice http_find_header(struct slice lines, const char *name)
{
    struct slice wanted = slice_of(name);
    while (lines.length > 0) {
        struct slice line = slice_cut(&lines, '\n');
        if (line.length > wanted.length && line.data[wanted.length] == ':' &&
            slice_equal_caseless(slice_first(line, wanted.length), wanted))
            return slice_trim(slice_after(line, wanted.length + 1));
    }
    return NO_SLICE;
}

bool http_is_media_type(struct slice content_type, const char *type)
{
    return slice_is_caseless(slice_trim(slice_cut(&content_type, ';')), type);
}

static bool lists_token(struct slice lines, const char *name, const char *token)
{
    for (struct http_header header; http_next_header(&lines, &header);) {
        while (header.value.length > 0 && slice_is_caseless(header.name, name)) {
            if (slice_is_caseless(slice_trim(slice_cut(&header.value, ',')), token))
                return true;
        }
    }
    return false;
}

bool http_names_websocket(struct slice lines)
{
    return lists_token(lines, "upgrade", "websocket") &&
           lists_token(lines, "connection", "upgrade");
}

static double seconds_until(struct slice date)
{
    char text[32];
    struct tm parts = {0};
    snprintf(text, sizeof text, "%.*s", SLICE_PRINT(date));
    if (!strptime(text, "%a, %d %b %Y %H:%M:%S GMT", &parts))
        return 0;
    return MAX((double)timegm(&parts) - clock_unix_s(), 0);
}

double http_retry_after_s(struct slice value)
{
    if (value.length == 0)
        return 0;
    uint64_t seconds;
    double wait_s = slice_to_unsigned(value, &seconds) ? (double)seconds : seconds_until(value);
    return MIN(wait_s, HTTP_RETRY_AFTER_S_MAX);
}

void http_write_header(struct buffer *out, const char *name, struct slice value)
{
    buffer_append_text(out, name);
    buffer_append_text(out, ": ");
    size_t start = out->length;
    buffer_append(out, value);
    for (size_t i = start; i < out->length; i++) {
        if ((unsigned char)out->data[i] < ' ' || out->data[i] == 0x7f)
            out->data[i] = ' ';
    }
    buffer_append_text(out, "\r\n");
}

void http_write_number_header(struct buffer *out, const char *name, uint64_t value)
{
    buffer_append_text(out, name);
    buffer_append_text(out, ": ");
    buffer_append_unsigned(out, value);
    buffer_append_text(out, "\r\n");
}

void http_write_bearer(struct buffer *out, const char *token)
{
    buffer_printf(out, "authorization: Bearer %s\r\n", token);
}
