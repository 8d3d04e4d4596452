/* OpenAI's Responses API. Every response has one message, with one part of text. */
#include "sim/apis/formats.h"

#include <inttypes.h>

/* The events that open a stream and its message. Each token then has one. */
enum {
    EVENTS_BEFORE_TEXT = 4
};

static const char *final_status(const struct sim_completion *completion)
{
    return completion->output.ending == SIM_ENDING_LIMIT ? "incomplete" : "completed";
}

static void write_part(struct buffer *out, struct slice text)
{
    buffer_printf(out, "{\"type\":\"output_text\",\"text\":\"%.*s\",\"annotations\":[]}",
                  SLICE_PRINT(text));
}

static void write_item(struct buffer *out, const struct sim_completion *completion, bool is_done)
{
    buffer_printf(out,
                  "{\"id\":\"msg_%016" PRIx64 "\",\"type\":\"message\",\"role\":\"assistant\","
                  "\"status\":\"%s\",\"content\":[",
                  completion->id, is_done ? final_status(completion) : "in_progress");
    if (is_done)
        write_part(out, sim_completion_text(completion));
    buffer_append_text(out, "]}");
}

static void write_usage(struct buffer *out, const struct sim_completion *completion)
{
    const struct sim_job *job = &completion->job;
    buffer_printf(out,
                  ",\"usage\":{\"input_tokens\":%u,\"input_tokens_details\":{\"cached_tokens\":%u,"
                  "\"cache_write_tokens\":%u},\"output_tokens\":%u,"
                  "\"output_tokens_details\":{\"reasoning_tokens\":0},\"total_tokens\":%u}",
                  job->prompt_tokens, sim_completion_cached_tokens(completion),
                  sim_completion_stored_tokens(completion), job->generated_tokens,
                  job->prompt_tokens + job->generated_tokens);
}

/* The response as it stands, either before its first token or after its last. */
static void write_response(struct buffer *out, const struct sim_completion *completion)
{
    buffer_printf(out,
                  "{\"id\":\"resp_%016" PRIx64 "\",\"created_at\":%" PRIu64 ",\"object\":"
                  "\"response\",\"model\":\"" SIM_MODEL "\",\"parallel_tool_calls\":true,"
                  "\"tool_choice\":\"auto\",\"tools\":[],",
                  completion->id, completion->created_unix_s);
    if (!sim_completion_is_finished(completion)) {
        buffer_append_text(out, "\"status\":\"in_progress\",\"output\":[],\"usage\":null}");
        return;
    }

    bool is_cut_short = completion->output.ending == SIM_ENDING_LIMIT;
    buffer_printf(out, "\"status\":\"%s\",\"incomplete_details\":%s,\"output\":[",
                  final_status(completion),
                  is_cut_short ? "{\"reason\":\"max_output_tokens\"}" : "null");
    write_item(out, completion, true);
    buffer_append_byte(out, ']');
    write_usage(out, completion);
    sim_write_transfer(out, completion);
    buffer_append_byte(out, '}');
}

/* Some events of a stream, which are numbered in order. */
struct events {
    struct buffer *out;
    const struct sim_completion *completion;
    uint32_t sequence;
};

/* Leaves the event's object open, after a comma. */
static void begin_event(struct events *events, const char *type)
{
    buffer_printf(events->out,
                  "event: response.%s\ndata: {\"type\":\"response.%s\",\"sequence_number\":%u,",
                  type, type, events->sequence++);
}

static void begin_content_event(struct events *events, const char *type)
{
    begin_event(events, type);
    buffer_printf(events->out,
                  "\"item_id\":\"msg_%016" PRIx64 "\",\"output_index\":0,\"content_index\":0,",
                  events->completion->id);
}

static void add_response_event(struct events *events, const char *type)
{
    begin_event(events, type);
    buffer_append_text(events->out, "\"response\":");
    write_response(events->out, events->completion);
    buffer_append_text(events->out, "}\n\n");
}

static void add_item_event(struct events *events, bool is_done)
{
    begin_event(events, is_done ? "output_item.done" : "output_item.added");
    buffer_append_text(events->out, "\"output_index\":0,\"item\":");
    write_item(events->out, events->completion, is_done);
    buffer_append_text(events->out, "}\n\n");
}

static void add_part_event(struct events *events, const char *type, struct slice text)
{
    begin_content_event(events, type);
    buffer_append_text(events->out, "\"part\":");
    write_part(events->out, text);
    buffer_append_text(events->out, "}\n\n");
}

static void add_text_event(struct events *events, const char *type, const char *member,
                           struct slice text)
{
    begin_content_event(events, type);
    buffer_printf(events->out, "\"%s\":\"%.*s\",\"logprobs\":[]}\n\n", member, SLICE_PRINT(text));
}

static void write_opening(struct buffer *out, const struct sim_completion *completion)
{
    struct events events = {out, completion, 0};
    add_response_event(&events, "created");
    add_response_event(&events, "in_progress");
}

static void write_events(struct buffer *out, const struct sim_completion *completion)
{
    uint32_t earlier_tokens = completion->job.generated_tokens - 1;
    struct events events = {out, completion, EVENTS_BEFORE_TEXT + earlier_tokens};
    if (earlier_tokens == 0) {
        events.sequence -= 2;
        add_item_event(&events, false);
        add_part_event(&events, "content_part.added", SLICE(""));
    }

    add_text_event(&events, "output_text.delta", "delta", sim_completion_new_text(completion));
    if (!sim_completion_is_finished(completion))
        return;

    struct slice text = sim_completion_text(completion);
    add_text_event(&events, "output_text.done", "text", text);
    add_part_event(&events, "content_part.done", text);
    add_item_event(&events, true);
    add_response_event(&events, final_status(completion));
}

const struct sim_format sim_responses_format = {
    .write_whole = write_response,
    .write_opening = write_opening,
    .write_events = write_events,
};
