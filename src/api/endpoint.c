#include "api/endpoint.h"

#include "api/fields.h"

#define CHAT (FIELD_BIT(TOOLS) | FIELD_BIT(DOCUMENTS) | FIELD_BIT(MESSAGES) | FIELD_BIT(INPUT_IDS))
#define COMPLETION (FIELD_BIT(PROMPT_EMBEDS) | FIELD_BIT(PROMPT) | FIELD_BIT(SUFFIX))
#define MESSAGES (FIELD_BIT(TOOLS) | FIELD_BIT(SYSTEM) | FIELD_BIT(MESSAGES))
#define RESPONSES                                                                   \
    (FIELD_BIT(TOOLS) | FIELD_BIT(INSTRUCTIONS) | FIELD_BIT(PREVIOUS_RESPONSE_ID) | \
     FIELD_BIT(PREVIOUS_INPUT_MESSAGES) | FIELD_BIT(INPUT))
#define GENERATE (MEDIA_FIELDS | FIELD_BIT(TEXT) | FIELD_BIT(PROMPT) | FIELD_BIT(INPUT_IDS))
#define TOKENS_IN (MEDIA_FIELDS | FIELD_BIT(TOKEN_IDS))
#define OLLAMA (FIELD_BIT(SYSTEM) | FIELD_BIT(IMAGES) | FIELD_BIT(PROMPT) | FIELD_BIT(SUFFIX))
#define POOLING (FIELD_BIT(INPUT) | FIELD_BIT(MESSAGES))
#define RERANK \
    (FIELD_BIT(INSTRUCTION) | FIELD_BIT(INSTRUCT) | FIELD_BIT(QUERY) | FIELD_BIT(DOCUMENTS))
#define SCORE                                                                                 \
    (RERANK | FIELD_BIT(QUERIES) | FIELD_BIT(ITEMS) | FIELD_BIT(TEXT_1) | FIELD_BIT(TEXT_2) | \
     FIELD_BIT(DATA_1) | FIELD_BIT(DATA_2))
#define TOKENIZE (CHAT | FIELD_BIT(PROMPT) | FIELD_BIT(CONTENT))

#define UNREAD ALL_PROMPT_FIELDS

/* clang-format off */
#define NO_COMPUTE(path) {path, .kind = ROUTE_COMPUTES_NOTHING}
#define FOLLOWS(path, object) {path, .kind = ROUTE_FOLLOWS_OBJECT, .follows = (object)}
#define LACKS_V1(path) {path, .lacks_v1 = true}
#define CONTROL(path) {path, .kind = ROUTE_CONTROL}
/* clang-format on */

/*
 * Every route of vLLM 0.36.0, vLLM-Omni 0.30.0, SGLang 1.0.1 and llama.cpp b9222. The first row
 * that matches counts, so the busiest come first, and a path comes before any pattern that would
 * cover it.
 */
const struct endpoint endpoints[] = {
    /* Inference that generates text. */
    {"/v1/chat/completions", CHAT, .is_strict = true, .takes_priority = true, .is_chat = true,
     .render_bit = 1, .decoder = &decoder_completions, .output_limit = LIMIT_MAX_TOKENS,
     .follows = OBJECT_SESSION},
    {"/v1/completions", COMPLETION, .is_strict = true, .takes_priority = true,
     .text_field = "prompt", .render_bit = 2, .decoder = &decoder_completions,
     .output_limit = LIMIT_MAX_TOKENS, .follows = OBJECT_SESSION},
    {"/v1/responses", RESPONSES, .is_strict = true, .takes_priority = true, .render_bit = 4,
     .decoder = &decoder_responses, .output_limit = LIMIT_MAX_OUTPUT_TOKENS,
     .creates = OBJECT_RESPONSE, .follows = OBJECT_RESPONSE},
    {"/v1/messages", MESSAGES, .is_strict = true, .takes_priority = true, .render_bit = 8,
     .decoder = &decoder_messages, .output_limit = LIMIT_MAX_TOKENS},
    {"/generate", GENERATE, .is_strict = true, .takes_priority = true, .text_field = "text",
     .output_limit = LIMIT_MAX_TOKENS, .follows = OBJECT_SESSION},
    {"/inference/v1/generate", TOKENS_IN, .is_strict = true, .takes_priority = true,
     .output_limit = LIMIT_SAMPLING_PARAMS},
    {"/cohere/v2/chat", CHAT, .takes_priority = true, .ignores_salt = true,
     .output_limit = LIMIT_MAX_TOKENS},
    {"/v1/chat/completions/batch", UNREAD, .takes_priority = true},
    {"/invocations", .prompt_fields = UNREAD},
    {"/vertex_generate", .prompt_fields = UNREAD},
    {"/api/chat", .prompt_fields = CHAT},
    {"/api/generate", .prompt_fields = OLLAMA},
    {"/completion", .prompt_fields = FIELD_BIT(PROMPT)},
    {"/infill", .prompt_fields = UNREAD},

    /* Inference that embeds, scores or decides. */
    {"/v1/embeddings", POOLING, .is_strict = true, .takes_priority = true, .text_field = "input"},
    {"/pooling", POOLING, .is_strict = true, .takes_priority = true},
    {"/classify", POOLING, .is_strict = true, .takes_priority = true},
    {"/v1/classify", POOLING, .takes_priority = true},
    {"/v1/rerank", RERANK, .is_strict = true, .takes_priority = true},
    {"/v2/rerank", RERANK, .is_strict = true, .takes_priority = true},
    {"/rerank", RERANK, .is_strict = true, .takes_priority = true},
    {"/v1/score", SCORE, .is_strict = true, .takes_priority = true},
    {"/score", SCORE, .is_strict = true, .takes_priority = true},
    {"/v1/reranking", .prompt_fields = RERANK},
    {"/embedding", .prompt_fields = FIELD_BIT(INPUT) | FIELD_BIT(CONTENT)},
    {"/v2/embed", UNREAD, .takes_priority = true},
    {"/encode", GENERATE, .takes_priority = true},
    {"/generative_scoring", UNREAD, .takes_priority = true},
    {"/v1/decisions", .prompt_fields = UNREAD},
    {"/v1/systemone", .prompt_fields = UNREAD},

    /* Inference on other media. */
    {"/v1/audio/speech", FIELD_BIT(INSTRUCTIONS) | FIELD_BIT(INPUT), .is_strict = true,
     .follows = OBJECT_VOICE},
    {"/v1/audio/speech/batch", UNREAD, .follows = OBJECT_VOICE},
    {"/v1/audio/generate", .prompt_fields = UNREAD},
    {"/v1/audio/transcriptions", FIELD_BIT(PROMPT), .is_strict = true},
    {"/v1/audio/translations", FIELD_BIT(PROMPT), .is_strict = true},
    {"/v1/images/generations", FIELD_BIT(PROMPT), .is_strict = true, .creates = OBJECT_IMAGE},
    {"/v1/images/edits", FIELD_BIT(PROMPT), .is_strict = true, .creates = OBJECT_IMAGE},
    {"/v1/videos", UNREAD, .creates = OBJECT_VIDEO, .answers_early = true, .lists_objects = true},
    {"/v1/videos/sync", .prompt_fields = UNREAD},
    {"/v1/meshes", UNREAD, .creates = OBJECT_MESH, .answers_early = true, .lists_objects = true},
    {"/v1/actions/generations", UNREAD, .creates = OBJECT_ACTION_SESSION,
     .follows = OBJECT_ACTION_SESSION},
    {"/rollout/generate", .prompt_fields = UNREAD},

    /* Inference over a WebSocket. */
    {"/v1/realtime", .prompt_fields = UNREAD},
    {"/v1/realtime/video", .prompt_fields = UNREAD},
    {"/v1/realtime/robot/openpi", .prompt_fields = UNREAD},
    {"/v1/realtime_video/generate", .prompt_fields = UNREAD},
    {"/v1/audio/speech/stream", .prompt_fields = UNREAD},
    {"/v1/video/chat/stream", .prompt_fields = UNREAD},
    {"/v1/duplex", .prompt_fields = UNREAD},
    {"/v1/actions/realtime", .prompt_fields = UNREAD},
    {"/openpi/policy", .prompt_fields = UNREAD},

    /* Second names that llama.cpp has for inference routes. */
    LACKS_V1("/chat/completions"),
    LACKS_V1("/completions"),
    LACKS_V1("/responses"),
    LACKS_V1("/embeddings"),
    LACKS_V1("/reranking"),
    LACKS_V1("/audio/transcriptions"),

    /* The front end answers these without running the model. */
    {"/tokenize", TOKENIZE, ROUTE_COMPUTES_NOTHING, .is_strict = true},
    {"/detokenize", FIELD_BIT(TOKENS), ROUTE_COMPUTES_NOTHING, .is_strict = true},
    {"/v1/messages/count_tokens", MESSAGES, ROUTE_COMPUTES_NOTHING, .is_strict = true,
     .decoder = &decoder_messages},
    NO_COMPUTE("/v1/tokenize"),
    NO_COMPUTE("/v1/detokenize"),
    NO_COMPUTE("/v1/chat/completions/render"),
    NO_COMPUTE("/v1/chat/completions/derender"),
    NO_COMPUTE("/v1/completions/render"),
    NO_COMPUTE("/v1/completions/derender"),
    NO_COMPUTE("/v1/messages/render"),
    {"/v1/responses/render", .kind = ROUTE_COMPUTES_NOTHING, .follows = OBJECT_RESPONSE},
    NO_COMPUTE("/cohere/v2/chat/render"),
    NO_COMPUTE("/inference/v1/render_fingerprint"),
    NO_COMPUTE("/parse_function_call"),
    NO_COMPUTE("/separate_reasoning"),
    NO_COMPUTE("/apply-template"),
    NO_COMPUTE("/v1/health"),
    NO_COMPUTE("/v1/models"),
    NO_COMPUTE("/v1/models/{id}"),
    NO_COMPUTE("/v1/model_info"),
    NO_COMPUTE("/v1/loads"),
    NO_COMPUTE("/v1/actions/metadata"),
    NO_COMPUTE("/api/tags"),
    NO_COMPUTE("/api/show"),
    {"/v1/audio/voices", .kind = ROUTE_COMPUTES_NOTHING, .creates = OBJECT_VOICE,
     .follows = OBJECT_VOICE, .lists_objects = true},
    {"/v1/realtime/sessions", .kind = ROUTE_COMPUTES_NOTHING, .creates = OBJECT_ROLLOUT},
    {"/open_session", .kind = ROUTE_COMPUTES_NOTHING, .creates = OBJECT_SESSION,
     .follows = OBJECT_SESSION},

    /* Only the engine that holds the object can answer these. */
    FOLLOWS("/v1/responses/{id}", OBJECT_RESPONSE),
    FOLLOWS("/v1/videos/{id}", OBJECT_VIDEO),
    FOLLOWS("/v1/meshes/{id}", OBJECT_MESH),
    FOLLOWS("/v1/images/{id}", OBJECT_IMAGE),
    FOLLOWS("/v1/audio/voices/{id}", OBJECT_VOICE),
    FOLLOWS("/v1/realtime/sessions/{id}", OBJECT_ROLLOUT),
    FOLLOWS("/v1/actions/sessions/{id}", OBJECT_ACTION_SESSION),
    FOLLOWS("/close_session", OBJECT_SESSION),

    /* Control: the state of a server. */
    CONTROL("/"),
    CONTROL("/health"),
    CONTROL("/health_generate"),
    CONTROL("/liveness"),
    CONTROL("/ready"),
    CONTROL("/readyz"),
    CONTROL("/ping"),
    CONTROL("/load"),
    CONTROL("/stats"),
    CONTROL("/version"),
    CONTROL("/metrics"),
    CONTROL("/models"),
    CONTROL("/model_info"),
    CONTROL("/get_model_info"),
    CONTROL("/server_info"),
    CONTROL("/get_server_info"),
    CONTROL("/tokenizer_info"),
    CONTROL("/kv_event_sources"),
    CONTROL("/docs"),
    CONTROL("/docs/oauth2-redirect"),
    CONTROL("/redoc"),
    CONTROL("/openapi.json"),
    CONTROL("/static"),
    CONTROL("/index.html"),
    CONTROL("/bundle.css"),
    CONTROL("/bundle.js"),
    CONTROL("/props"),
    CONTROL("/models/load"),
    CONTROL("/models/unload"),
    CONTROL("/v1/fault_tolerance"),
    CONTROL("/v1/fault_tolerance/status"),
    CONTROL("/v1/fault_tolerance/apply"),

    /* Control: adapters. */
    CONTROL("/v1/load_lora_adapter"),
    CONTROL("/v1/unload_lora_adapter"),
    CONTROL("/adapters"),
    CONTROL("/adapters/{id}"),
    CONTROL("/load_lora_adapter"),
    CONTROL("/load_lora_adapter_from_tensors"),
    CONTROL("/unload_lora_adapter"),
    CONTROL("/lora-adapters"),
    CONTROL("/v1/set_lora"),
    CONTROL("/v1/merge_lora_weights"),
    CONTROL("/v1/unmerge_lora_weights"),
    CONTROL("/v1/list_loras"),

    /* Control: caches and memory. */
    CONTROL("/reset_prefix_cache"),
    CONTROL("/reset_mm_cache"),
    CONTROL("/reset_encoder_cache"),
    CONTROL("/flush_cache"),
    CONTROL("/slots"),
    CONTROL("/slots/{id}"),
    CONTROL("/hicache/storage-backend"),
    CONTROL("/hicache/storage-backend/clear"),
    CONTROL("/get_hicache_l3_cache_layout"),
    CONTROL("/unified-cache/external-linker"),
    CONTROL("/add_external_corpus"),
    CONTROL("/remove_external_corpus"),
    CONTROL("/list_external_corpora"),
    CONTROL("/release_kv_cache_memory"),
    CONTROL("/release_memory_occupation"),
    CONTROL("/resume_memory_occupation"),
    CONTROL("/freeze_gc"),

    /* Control: stopping, starting and scaling. */
    CONTROL("/sleep"),
    CONTROL("/wake_up"),
    CONTROL("/is_sleeping"),
    CONTROL("/v1/omni/sleep"),
    CONTROL("/v1/omni/wakeup"),
    CONTROL("/pause"),
    CONTROL("/resume"),
    CONTROL("/is_paused"),
    CONTROL("/pause_generation"),
    CONTROL("/continue_generation"),
    CONTROL("/abort_request"),
    CONTROL("/abort_requests"),
    CONTROL("/inference/v1/abort_requests"),
    CONTROL("/slow_down"),
    CONTROL("/pd_role_switch"),
    CONTROL("/gate/activate"),
    CONTROL("/checkpoint/prepare"),
    CONTROL("/checkpoint/restore"),
    CONTROL("/checkpoint/status"),
    CONTROL("/scale_elastic_ep"),
    CONTROL("/is_scaling_elastic_ep"),

    /* Control: weights. */
    CONTROL("/init_weight_transfer_engine"),
    CONTROL("/shutdown_weight_transfer_engine"),
    CONTROL("/start_weight_update"),
    CONTROL("/start_draft_weight_update"),
    CONTROL("/begin_weight_update"),
    CONTROL("/finish_weight_update"),
    CONTROL("/end_weight_update"),
    CONTROL("/plugin_weight_update"),
    CONTROL("/update_weights"),
    CONTROL("/update_weights_from_disk"),
    CONTROL("/update_weights_from_distributed"),
    CONTROL("/update_weights_from_ipc"),
    CONTROL("/update_weights_from_tensor"),
    CONTROL("/update_weights_from_tensor_checker"),
    CONTROL("/update_weight_version"),
    CONTROL("/init_weights_update_group"),
    CONTROL("/destroy_weights_update_group"),
    CONTROL("/init_weights_send_group_for_remote_instance"),
    CONTROL("/send_weights_to_remote_instance"),
    CONTROL("/remote_instance_transfer_engine_info"),
    CONTROL("/get_remote_instance_transfer_engine_info"),
    CONTROL("/register_transfer_engine_info"),
    CONTROL("/get_transfer_engine_info"),
    CONTROL("/weight_info"),
    CONTROL("/weight_checker"),
    CONTROL("/weights_checker"),
    CONTROL("/get_weights_by_name"),
    CONTROL("/get_weights_checksum"),
    CONTROL("/get_world_size"),

    /* Control: llama.cpp's routes that run tools, fetch URLs or call its other routes. */
    CONTROL("/tools"),
    CONTROL("/cors-proxy"),
    CONTROL("/predict"),

    /* Control: debugging, and calls between an engine's own parts. */
    CONTROL("/collective_rpc"),
    CONTROL("/set_internal_state"),
    CONTROL("/configure_logging"),
    CONTROL("/set_trace_level"),
    CONTROL("/dumper/{id}"),
    CONTROL("/start_profile"),
    CONTROL("/stop_profile"),
    CONTROL("/start_expert_distribution_record"),
    CONTROL("/stop_expert_distribution_record"),
    CONTROL("/dump_expert_distribution_record"),
    CONTROL("/send"),
    CONTROL("/scheduler_receive_meta_data"),
    CONTROL("/scheduler_receive_url"),
};

const size_t endpoint_count = COUNT_OF(endpoints);

const struct endpoint endpoint_other = {"other", .prompt_fields = UNREAD};

bool endpoint_knows_prompt(const struct endpoint *endpoint)
{
    return endpoint->prompt_fields != UNREAD;
}

struct slice endpoint_parameter(const struct endpoint *endpoint, struct slice path)
{
    struct slice route = slice_of(endpoint->route);
    if (!slice_ends_with(route, "{id}"))
        return NO_SLICE;

    route.length -= strlen("{id}");
    bool matches =
        path.length > route.length && slice_equal(slice_first(path, route.length), route);
    return matches ? slice_after(path, route.length) : NO_SLICE;
}

static bool is_under_api(struct slice path)
{
    return slice_starts_with(path, "/v1/") || slice_starts_with(path, "/inference/");
}

/* A server may match routes loosely, so any path that begins like a control route is refused. */
static bool resembles_control(struct slice path)
{
    for (size_t i = 0; i < COUNT_OF(endpoints); i++) {
        struct slice route = slice_of(endpoints[i].route);
        if (endpoints[i].kind == ROUTE_CONTROL && is_under_api(route) &&
            slice_is_caseless(slice_first(path, route.length), route.data))
            return true;
    }
    return false;
}

const struct endpoint *endpoint_find(struct slice path)
{
    for (const struct endpoint *row = endpoints; row < endpoints + COUNT_OF(endpoints); row++) {
        if (slice_is(path, row->route) || endpoint_parameter(row, path).data)
            return row->kind == ROUTE_CONTROL || row->lacks_v1 ? NULL : row;
    }
    return is_under_api(path) && !resembles_control(path) ? &endpoint_other : NULL;
}
