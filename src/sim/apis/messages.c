/* Anthropic's Messages API. */
#include "sim/apis/formats.h"

#include <inttypes.h>

/* Leaves the event's object open. */
static void begin_event(struct buffer *out, const char *type)
{
    buffer_printf(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

static void end_event(struct buffer *out)
{
    buffer_append_text(out, "}\n\n");
}

/* Leaves the object open. vLLM gives a message the id of the chat that it was converted to. */
static void begin_message(struct buffer *out, const struct sim_completion *completion)
{
    buffer_printf(out,
                  "{\"id\":\"chatcmpl-%016" PRIx64 "\",\"type\":\"message\","
                  "\"role\":\"assistant\",\"model\":\"" SIM_MODEL "\",",
                  completion->id);
}

static void write_ending(struct buffer *out, const struct sim_output *output)
{
    static const char *const reasons[] = {
        [SIM_ENDING_LIMIT] = "max_tokens",
        [SIM_ENDING_NATURAL] = "end_turn",
        [SIM_ENDING_STOP_STRING] = "stop_sequence",
    };
    buffer_printf(out, "\"stop_reason\":\"%s\"", reasons[output->ending]);
    json_add_text(out, "stop_sequence", output->stop);
}

/* In this API the three counts of input add up to the prompt. */
static void write_usage(struct buffer *out, const struct sim_completion *completion,
                        uint32_t output_tokens)
{
    uint32_t cached = sim_completion_cached_tokens(completion);
    uint32_t stored = sim_completion_stored_tokens(completion);
    buffer_printf(out,
                  ",\"usage\":{\"input_tokens\":%u,\"output_tokens\":%u,"
                  "\"cache_creation_input_tokens\":%u,\"cache_read_input_tokens\":%u}",
                  completion->job.prompt_tokens - cached - stored, output_tokens, stored, cached);
}

static void write_whole(struct buffer *out, const struct sim_completion *completion)
{
    begin_message(out, completion);
    buffer_printf(out, "\"content\":[{\"type\":\"text\",\"text\":\"%.*s\"}],",
                  SLICE_PRINT(sim_completion_text(completion)));
    write_ending(out, &completion->output);
    write_usage(out, completion, completion->job.generated_tokens);
    sim_write_transfer(out, completion);
    buffer_append_byte(out, '}');
}

/* vLLM sends these with the first token, by when it knows what it had cached. */
static void write_first_events(struct buffer *out, const struct sim_completion *completion)
{
    begin_event(out, "message_start");
    buffer_append_text(out, ",\"message\":");
    begin_message(out, completion);
    buffer_append_text(out, "\"content\":[],\"stop_reason\":null,\"stop_sequence\":null");
    write_usage(out, completion, 0);
    buffer_append_byte(out, '}');
    end_event(out);

    begin_event(out, "content_block_start");
    buffer_append_text(out, ",\"index\":0,\"content_block\":{\"type\":\"text\",\"text\":\"\"}");
    end_event(out);
}

static void write_last_events(struct buffer *out, const struct sim_completion *completion)
{
    begin_event(out, "content_block_stop");
    buffer_append_text(out, ",\"index\":0");
    end_event(out);

    begin_event(out, "message_delta");
    buffer_append_text(out, ",\"delta\":{");
    write_ending(out, &completion->output);
    buffer_append_byte(out, '}');
    write_usage(out, completion, completion->job.generated_tokens);
    end_event(out);

    begin_event(out, "message_stop");
    end_event(out);
}

static void write_events(struct buffer *out, const struct sim_completion *completion)
{
    if (completion->job.generated_tokens == 1)
        write_first_events(out, completion);

    struct slice text = sim_completion_new_text(completion);
    if (text.length > 0) {
        begin_event(out, "content_block_delta");
        buffer_printf(out, ",\"index\":0,\"delta\":{\"type\":\"text_delta\",\"text\":\"%.*s\"}",
                      SLICE_PRINT(text));
        end_event(out);
    }

    if (sim_completion_is_finished(completion))
        write_last_events(out, completion);
}

void sim_messages_write_error(struct buffer *out, int status, const char *cause)
{
    const char *type = "invalid_request_error";
    if (status == 404)
        type = "not_found_error";
    else if (status == 503)
        type = "overloaded_error";

    buffer_printf(out, "{\"type\":\"error\",\"error\":{\"type\":\"%s\"", type);
    json_add_text(out, "message", slice_of(cause));
    buffer_append_text(out, "}}");
}

const struct sim_format sim_messages_format = {
    .write_whole = write_whole,
    .write_events = write_events,
};
