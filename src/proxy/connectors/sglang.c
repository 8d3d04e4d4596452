/* SGLang: both engines get the same request at once, and meet in a numbered room. */
#include "proxy/connectors/connector.h"

/* SGLang would refuse a larger batch, and its rooms would only cost us memory. */
enum {
    BATCH_MAX = 4096
};

/* Zero means a single request, whose fields are not arrays. */
static size_t batch_size(const struct transfer *transfer)
{
    static const char *const names[] = {"prompt", "input_ids", "text"};
    uint64_t choices;
    if (transfer->endpoint->is_chat)
        return slice_to_unsigned(outline_get(transfer->body, "n"), &choices) && choices > 1
                   ? MIN(choices, BATCH_MAX)
                   : 0;

    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(names) && count == 0; i++) {
        struct slice text = outline_get(transfer->body, names[i]);
        struct json root = {0};
        struct json item;
        if (slice_starts_with(text, "["))
            json_parse(text, &root, NULL);
        for (struct json_cursor at = json_items(root);
             count < BATCH_MAX && json_next_item(&at, &item) && json_type(item) != JSON_NUMBER;)
            count++;
    }
    json_done();
    return count;
}

static void write_meeting(const struct transfer *transfer, struct edits *edits)
{
    const struct engine *engine = transfer->prefill->engine;
    struct buffer *fields[] = {edits_compose(edits, "bootstrap_host"),
                               edits_compose(edits, "bootstrap_port"),
                               edits_compose(edits, "bootstrap_room")};

    size_t batch = batch_size(transfer);
    for (size_t item = 0; item < MAX(batch, 1); item++) {
        for (size_t i = 0; i < COUNT_OF(fields) && batch > 0; i++)
            buffer_append_byte(fields[i], item == 0 ? '[' : ',');

        json_write_string(fields[0], slice_of(engine->url.host));
        if (engine->bootstrap_port)
            buffer_append_unsigned(fields[1], engine->bootstrap_port);
        else
            buffer_append_text(fields[1], "null");
        buffer_append_unsigned(fields[2], hash_chain(transfer->nonce[0], item) >> 1);
    }
    for (size_t i = 0; i < COUNT_OF(fields) && batch > 0; i++)
        buffer_append_byte(fields[i], ']');
}

static void write_rank(struct edits *edits, const char *name, const struct target *target)
{
    if (target->rank != NO_RANK)
        buffer_printf(edits_compose(edits, name), "%d", target_rank_number(target));
}

static void write_prefill(const struct transfer *transfer, struct edits *edits)
{
    write_meeting(transfer, edits);
    write_rank(edits, "routed_dp_rank", transfer->prefill);
}

static void write_decode(const struct transfer *transfer, struct edits *edits)
{
    write_meeting(transfer, edits);
    write_rank(edits, "routed_dp_rank", transfer->decode);
    write_rank(edits, "disagg_prefill_dp_rank", transfer->prefill);
}

static bool runs_together(const struct transfer *transfer)
{
    (void)transfer;
    return true;
}

const struct connector connector_sglang = {
    .write_prefill = write_prefill,
    .write_decode = write_decode,
    .runs_together = runs_together,
};
