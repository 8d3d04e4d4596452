#include "api/session_hints.h"

/* vllm-project/router's bound. Hints are optional, so one that is malformed is only passed over. */
#define CONTEXT_BYTES_MAX (16 * KIB)

/* vLLM takes no object among its extra arguments, so clients mostly send one as a string. */
static struct json find_context(struct json root, struct buffer *storage)
{
    struct json context = json_get(json_get(root, "vllm_xargs"), "agentic_context");
    if (!json_is_set(context))
        return json_get(root, "agent_hint");
    if (json_type(context) == JSON_STRING && json_text(context).length <= CONTEXT_BYTES_MAX)
        json_parse(json_string(context, storage), &context, NULL);
    return context;
}

static uint64_t hash_of(struct slice id)
{
    id = slice_trim(id);
    return id.length > 0 ? session_id_hash(id) : 0;
}

void session_hints_find(const struct inspection_input *input, struct json root,
                        struct session *session)
{
    static const char *const members[] = {"session_id", "program_id", "task_id"};
    static const char *const headers[] = {"x-claude-code-session-id", "session-id", "x-session-id"};
    struct buffer storage[2] = {0};
    struct json context = find_context(root, &storage[0]);
    session->is_last_turn = slice_is(json_text(json_get(context, "expected_resume")), "false");

    for (size_t i = 0; i < COUNT_OF(members) && session->hinted_id == 0; i++) {
        struct json id = json_get(context, members[i]);
        session->hinted_id =
            hash_of(json_type(id) == JSON_NUMBER ? json_text(id) : json_string(id, &storage[1]));
    }
    for (size_t i = 0; i < COUNT_OF(headers) && session->hinted_id == 0; i++)
        session->hinted_id = hash_of(input->find_header(input->headers, headers[i]));
    buffer_free(&storage[0]);
    buffer_free(&storage[1]);
}
