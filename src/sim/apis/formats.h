/* How a simulated engine writes its replies in each API. They have the shapes of vLLM's. */
#pragma once

#include "sim/completion.h"

typedef void sim_writer(struct buffer *out, const struct sim_completion *completion);

struct sim_format {
    /* The reply to a request that is not streamed. */
    sim_writer *write_whole;

    /* The events that go with a stream's head, before any prefill. May be NULL. */
    sim_writer *write_opening;

    /* The events of the newest token and, if that is the last, the events that end the stream. */
    sim_writer *write_events;
};

extern const struct sim_format sim_completions_format; /* For chats too. */
extern const struct sim_format sim_messages_format;
extern const struct sim_format sim_responses_format;
extern const struct sim_format sim_embeddings_format;

/* Reads what only a request for embeddings has. */
bool sim_embeddings_read(struct sim_completion *completion, struct json request,
                         struct problem *problem);

void sim_messages_write_error(struct buffer *out, int status, const char *cause);

/* Appends the member by which a prefill engine tells a decode engine where the prompt is. */
void sim_write_transfer(struct buffer *out, const struct sim_completion *completion);
