/* One request of a job, from its reading to the saving of its result. */
#pragma once

#include "base/buffer.h"
#include "base/list.h"
#include "proxy/request_id.h"

#include <stdlib.h>

struct line {
    struct list link;
    int64_t job; /* Its number. */
    int64_t position;
    int64_t failures;        /* Earlier tries that may have failed through the line's own fault. */
    struct buffer custom_id; /* As the file spells it, with the quotes. */
    struct buffer body;

    /* While the runner has it. */
    struct active_job *active;
    struct request *request;
    size_t charged_bytes;
    bool is_sent;

    /* How it ended: with a reply, with an error in place of one, or with another try to come. */
    int status;
    struct request_id request_id;
    struct buffer reply;
    const char *error_code;
    const char *error_message;
    bool is_postponed;
    double delay_s;
};

/* Takes it out of its list. */
static inline void line_destroy(struct line *line)
{
    list_remove(&line->link);
    buffer_free(&line->custom_id);
    buffer_free(&line->body);
    buffer_free(&line->reply);
    free(line);
}

static inline void lines_destroy(struct list *lines)
{
    LIST_EACH (link, lines)
        line_destroy(CONTAINER_OF(link, struct line, link));
}
