#include "engine/answer.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

/* Every answer is a fixed text and a few numbers, well under these sizes. */
enum {
    BODY_BYTES_MAX = 1024,
    WIRE_BYTES_MAX = 2048
};

enum {
    BYTES_PER_ID = 64,
    IDS_MAX = 16384,
    ID_DIGITS = 5,
};

#define COMMON_HEADERS "date: Thu, 01 Jan 2026 00:00:00 GMT\r\nserver: bench_engine\r\n"
#define OPENING(object)                                                                \
    "{\"id\":\"chatcmpl-5b1e0c7a94d24f38a6c3e81f72d09b45\",\"object\":\"" object "\"," \
    "\"created\":1767225600,\"model\":\"bench-model\","
#define REPLY_OPENING OPENING("chat.completion")
#define EVENT_OPENING "data: " OPENING("chat.completion.chunk")
#define USAGE_FORMAT \
    "\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu,\"completion_tokens\":%zu}"
#define LABELS "{engine=\"0\",model_name=\"bench-model\"}"

static bool send_text(int socket, const char *text)
{
    size_t size = strlen(text);
    return send(socket, text, size, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)size;
}

static bool send_reply(int socket, const char *status, const char *type, const char *body)
{
    char wire[WIRE_BYTES_MAX];
    snprintf(wire, sizeof wire,
             "HTTP/1.1 %s\r\n" COMMON_HEADERS "content-length: %zu\r\ncontent-type: %s\r\n\r\n%s",
             status, strlen(body), type, body);
    return send_text(socket, wire);
}

static bool send_chunk(int socket, const char *event)
{
    char wire[WIRE_BYTES_MAX];
    snprintf(wire, sizeof wire, "%zx\r\n%s\r\n", strlen(event), event);
    return send_text(socket, wire);
}

bool answer_health(int socket)
{
    return send_reply(socket, "200 OK", "text/plain", "");
}

bool answer_models(int socket)
{
    return send_reply(socket, "200 OK", "application/json",
                      "{\"object\":\"list\",\"data\":[{\"id\":\"bench-model\",\"object\":\"model\","
                      "\"created\":1767225600,\"owned_by\":\"vllm\",\"root\":\"bench-model\","
                      "\"parent\":null,\"max_model_len\":262144}]}");
}

bool answer_metrics(int socket, size_t running_requests)
{
    char body[BODY_BYTES_MAX];
    snprintf(body, sizeof body,
             "# TYPE vllm:num_requests_running gauge\n"
             "vllm:num_requests_running" LABELS " %zu.0\n"
             "# TYPE vllm:num_requests_waiting gauge\n"
             "vllm:num_requests_waiting" LABELS " 0.0\n"
             "# TYPE vllm:kv_cache_usage_perc gauge\n"
             "vllm:kv_cache_usage_perc" LABELS " 0.25\n"
             "# TYPE vllm:cache_config_info gauge\n"
             "vllm:cache_config_info{block_size=\"16\",enable_prefix_caching=\"True\","
             "engine=\"0\",num_gpu_blocks=\"32768\"} 1.0\n",
             running_requests);
    return send_reply(socket, "200 OK", "text/plain; version=0.0.4; charset=utf-8", body);
}

bool answer_not_found(int socket)
{
    return send_reply(socket, "404 Not Found", "application/json", "{\"detail\":\"Not Found\"}");
}

bool answer_completion(int socket, struct usage usage, bool for_remote_decode)
{
    static const char transfer[] =
        "{\"do_remote_prefill\":true,\"do_remote_decode\":false,"
        "\"remote_block_ids\":[101,102,103,104,105,106,107,108],"
        "\"remote_engine_id\":\"5b1e0c7a-94d2-4f38-a6c3-e81f72d09b45\","
        "\"remote_host\":\"127.0.0.1\",\"remote_port\":5600,\"tp_size\":1}";

    char body[BODY_BYTES_MAX];
    snprintf(body, sizeof body,
             REPLY_OPENING
             "\"choices\":[{\"index\":0,\"message\":{"
             "\"role\":\"assistant\",\"content\":\"The report covers three points. The second "
             "matters most, because the other two depend on it.\",\"refusal\":null,"
             "\"tool_calls\":[]},\"logprobs\":null,\"finish_reason\":\"length\","
             "\"stop_reason\":null}],\"system_fingerprint\":null," USAGE_FORMAT
             ",\"prompt_logprobs\":null,\"kv_transfer_params\":%s}",
             usage.prompt_tokens, usage.prompt_tokens + usage.completion_tokens,
             usage.completion_tokens, for_remote_decode ? transfer : "null");
    return send_reply(socket, "200 OK", "application/json", body);
}

static void write_id(char *digits, const char *piece)
{
    uint64_t words[BYTES_PER_ID / sizeof(uint64_t)];
    memcpy(words, piece, sizeof words);
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        hash = (hash ^ (hash >> 32) ^ words[i]) * 0x9e3779b97f4a7c15;

    hash >>= 32;
    for (size_t i = 0; i < ID_DIGITS; i++, hash /= 9)
        digits[i] = (char)('1' + hash % 9);
}

bool answer_token_ids(int socket, const char *request_body)
{
    static const char opening[] = "{\"token_ids\":[";
    static char wire[WIRE_BYTES_MAX + IDS_MAX * (ID_DIGITS + 1)];

    size_t count = strnlen(request_body, (size_t)IDS_MAX * BYTES_PER_ID) / BYTES_PER_ID;
    char *cursor = wire;
    cursor += sprintf(cursor,
                      "HTTP/1.1 200 OK\r\n" COMMON_HEADERS
                      "content-length: %zu\r\ncontent-type: application/json\r\n\r\n%s",
                      strlen(opening) + count * (ID_DIGITS + 1) + 2, opening);
    for (size_t i = 0; i < count; i++, cursor += ID_DIGITS + 1) {
        cursor[0] = i > 0 ? ',' : ' ';
        write_id(cursor + 1, request_body + i * BYTES_PER_ID);
    }
    stpcpy(cursor, "]}");
    return send_text(socket, wire);
}

bool answer_stream_head(int socket)
{
    return send_text(socket, "HTTP/1.1 200 OK\r\n" COMMON_HEADERS
                             "content-type: text/event-stream; charset=utf-8\r\n"
                             "transfer-encoding: chunked\r\n\r\n");
}

bool answer_stream_token(int socket, size_t position)
{
    static const char *const tokens[] = {" The", " second", " point", " matters", " most", ".\\n"};

    char event[BODY_BYTES_MAX];
    snprintf(event, sizeof event,
             EVENT_OPENING "\"choices\":[{\"index\":0,\"delta\":{\"content\":\"%s\"},"
                           "\"logprobs\":null,\"finish_reason\":null,\"token_ids\":null}]}\n\n",
             tokens[position % (sizeof tokens / sizeof *tokens)]);
    return send_chunk(socket, event);
}

bool answer_stream_usage(int socket, struct usage usage)
{
    char event[BODY_BYTES_MAX];
    snprintf(event, sizeof event, EVENT_OPENING "\"choices\":[]," USAGE_FORMAT "}\n\n",
             usage.prompt_tokens, usage.prompt_tokens + usage.completion_tokens,
             usage.completion_tokens);
    return send_chunk(socket, event);
}

bool answer_stream_done(int socket)
{
    return send_text(socket, "e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n");
}
