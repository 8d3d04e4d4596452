#include "common/head.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Returns what follows `name`, or NULL when the line holds another header. */
static const char *value_of(const char *line, const char *name)
{
    size_t length = strlen(name);
    return strncasecmp(line, name, length) == 0 ? line + length : NULL;
}

bool head_parse(struct head *head, const char *data, size_t size)
{
    const char *end = memmem(data, size, "\r\n\r\n", 4);
    if (!end)
        return false;

    *head = (struct head){.size = (size_t)(end - data) + 4};
    for (const char *line = data; line < end; line = (const char *)rawmemchr(line, '\n') + 1) {
        const char *length = value_of(line, "content-length:");
        if (length)
            head->content_length = strtoul(length, NULL, 10);
        if (value_of(line, "transfer-encoding:"))
            head->chunked = true;
    }
    return true;
}
