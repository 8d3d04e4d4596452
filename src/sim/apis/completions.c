/* OpenAI's chats and completions. */
#include "sim/apis/formats.h"

#include <inttypes.h>

static bool is_chat(const struct sim_completion *completion)
{
    return completion->api == SIM_API_CHAT;
}

/* Leaves the object open, for `choices` to follow. */
static void begin_object(struct buffer *out, const struct sim_completion *completion)
{
    const char *object = "text_completion";
    if (is_chat(completion))
        object = completion->is_streamed ? "chat.completion.chunk" : "chat.completion";
    buffer_printf(out,
                  "{\"id\":\"%s-%016" PRIx64 "\",\"object\":\"%s\",\"created\":%" PRIu64
                  ",\"model\":\"" SIM_MODEL "\",",
                  is_chat(completion) ? "chatcmpl" : "cmpl", completion->id, object,
                  completion->created_unix_s);
}

static void write_choices(struct buffer *out, const struct sim_completion *completion,
                          struct slice text)
{
    buffer_append_text(out, "\"choices\":[{\"index\":0,");
    if (is_chat(completion))
        buffer_append_text(out, completion->is_streamed
                                    ? "\"delta\":{\"content\":\""
                                    : "\"message\":{\"role\":\"assistant\",\"content\":\"");
    else
        buffer_append_text(out, "\"text\":\"");

    buffer_append(out, text);

    bool is_cut_short = completion->output.ending == SIM_ENDING_LIMIT;
    const char *reason = is_cut_short ? "\"length\"" : "\"stop\"";
    buffer_printf(out, "\"%s,\"finish_reason\":%s}]", is_chat(completion) ? "}" : "",
                  sim_completion_is_finished(completion) ? reason : "null");
}

static void write_usage(struct buffer *out, const struct sim_completion *completion)
{
    const struct sim_job *job = &completion->job;
    uint32_t cached_tokens = sim_completion_cached_tokens(completion);
    buffer_printf(out,
                  ",\"usage\":{\"prompt_tokens\":%" PRIu32 ",\"completion_tokens\":%" PRIu32
                  ",\"total_tokens\":%" PRIu32
                  ",\"prompt_tokens_details\":{\"cached_tokens\":%" PRIu32 "}}",
                  job->prompt_tokens, job->generated_tokens,
                  job->prompt_tokens + job->generated_tokens, cached_tokens);
}

/* Nothing is really pulled, so the blocks and the address are only there for their shape. */
void sim_write_transfer(struct buffer *out, const struct sim_completion *completion)
{
    if (!completion->is_decoded_elsewhere)
        return;
    buffer_append_text(out, ",\"kv_transfer_params\":{\"do_remote_prefill\":true,"
                            "\"do_remote_decode\":false,\"remote_block_ids\":[");
    for (uint32_t i = 0; i < completion->job.claim.blocks; i++)
        buffer_printf(out, "%s%" PRIu32, i > 0 ? "," : "", i);
    buffer_append_text(out, "],\"remote_engine_id\":\"simulated\",\"remote_host\":\"127.0.0.1\","
                            "\"remote_port\":0,\"tp_size\":1}");
}

/* vLLM gives a chat's role in an event of its own, which it sends along with the first token. */
static void write_role_event(struct buffer *out, const struct sim_completion *completion)
{
    buffer_append_text(out, "data: ");
    begin_object(out, completion);
    buffer_append_text(out, "\"choices\":[{\"index\":0,\"delta\":{\"role\":\"assistant\","
                            "\"content\":\"\"},\"finish_reason\":null}]}\n\n");
}

static void write_events(struct buffer *out, const struct sim_completion *completion)
{
    bool is_first = completion->job.generated_tokens == 1;
    if (is_first && is_chat(completion))
        write_role_event(out, completion);

    buffer_append_text(out, "data: ");
    begin_object(out, completion);
    if (is_first)
        buffer_printf(out, "\"simulated_wait_seconds\":%.6f,", completion->wait_s);
    write_choices(out, completion, sim_completion_new_text(completion));
    buffer_append_text(out, "}\n\n");
    if (!sim_completion_is_finished(completion))
        return;

    if (completion->streams_usage) {
        buffer_append_text(out, "data: ");
        begin_object(out, completion);
        buffer_append_text(out, "\"choices\":[]");
        write_usage(out, completion);
        buffer_append_text(out, "}\n\n");
    }
    buffer_append_text(out, "data: [DONE]\n\n");
}

static void write_whole(struct buffer *out, const struct sim_completion *completion)
{
    begin_object(out, completion);
    write_choices(out, completion, sim_completion_text(completion));
    write_usage(out, completion);
    sim_write_transfer(out, completion);
    buffer_append_byte(out, '}');
}

const struct sim_format sim_completions_format = {
    .write_whole = write_whole,
    .write_events = write_events,
};
