#include "monitor/model_probes.h"

#include "base/json.h"
#include "base/log.h"
#include "http/fetch.h"

#include <stdlib.h>

#define CHAT                                                    \
    "\"messages\":[{\"role\":\"user\",\"content\":\"Hello\"}]," \
    "\"temperature\":0.0,\"max_tokens\":3"
#define BLACK_SQUARE         \
    "data:image/png;base64," \
    "iVBORw0KGgoAAAANSUhEUgAAAAIAAAACCAIAAAD91JpzAAAAC0lEQVR42mNgQAYAAA4AATo1BFYAAAAASUVORK5CYII="
#define BOUNDARY "kvroute-probe"

static const struct kind {
    const char *name;
    const char *path;
    const char *members; /* Besides `model`. NULL means a form with a sound in it. */
} kinds[] = {
    {"chat", "/v1/chat/completions", CHAT},
    {"messages", "/v1/messages", CHAT},
    {"completion", "/v1/completions", "\"prompt\":\"Hello\",\"max_tokens\":3"},
    {"embeddings", "/v1/embeddings", "\"input\":\"Hello\""},
    {"rerank", "/v1/rerank", "\"query\":\"Hello\",\"documents\":[\"Test\"]"},
    {"score", "/v1/score",
     "\"encoding_format\":\"float\",\"text_1\":\"Test\",\"text_2\":\"Test2\""},
    {"vision", "/v1/chat/completions",
     "\"messages\":[{\"role\":\"user\",\"content\":[{\"type\":\"text\",\"text\":\"Hello\"},"
     "{\"type\":\"image_url\",\"image_url\":{\"url\":\"" BLACK_SQUARE "\"}}]}],\"max_tokens\":3"},
    {"transcription", "/v1/audio/transcriptions", NULL},
};

struct probe {
    struct prober *prober;
    struct engine *engine;
    const char *model;
    const struct kind *kind;
    struct buffer body;

    struct alarm *alarm;
    struct http_fetch *fetch;
    bool failing;
};

struct prober {
    const struct options *options;
    struct http_pool pool;
    size_t count;
    struct probe probes[];
};

/* A tenth of a second of silence: 16 kHz, 16 bits, one channel. */
static void write_form(struct buffer *out, const char *model)
{
    static const char silence[3200];
    buffer_printf(out,
                  "--" BOUNDARY "\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\n%s\r\n"
                  "--" BOUNDARY "\r\nContent-Disposition: form-data; name=\"file\"; "
                  "filename=\"empty.wav\"\r\nContent-Type: audio/wav\r\n\r\n",
                  model);
    buffer_append(out, SLICE("RIFF\xa4\x0c\0\0WAVEfmt \x10\0\0\0\1\0\1\0\x80\x3e\0\0\0\x7d\0\0"
                             "\2\0\x10\0data\x80\x0c\0\0"));
    buffer_append(out, (struct slice){silence, sizeof silence});
    buffer_append_text(out, "\r\n--" BOUNDARY "--\r\n");
}

static void write_body(struct probe *probe)
{
    if (probe->kind->members) {
        buffer_append_text(&probe->body, "{\"model\":");
        json_write_string(&probe->body, slice_of(probe->model));
        buffer_printf(&probe->body, ",%s}", probe->kind->members);
    } else {
        write_form(&probe->body, probe->model);
    }
}

static void rest(struct probe *probe)
{
    probe->fetch = NULL;
    alarm_set(probe->alarm, probe->prober->options->deep_probe_interval_s);
}

static void judge(struct probe *probe, const char *fault)
{
    if (fault && !probe->failing)
        log_warning("engine %s fails requests for %s: %s", probe->engine->url.text, probe->model,
                    fault);
    else if (!fault && probe->failing)
        log_info("engine %s serves %s again", probe->engine->url.text, probe->model);
    probe->failing = fault != NULL;
    fleet_suspend_model(probe->engine, slice_of(probe->model), probe->failing);
    rest(probe);
}

static void on_fetched(void *owner, const struct http_fetched *reply)
{
    struct probe *probe = owner;
    if (reply->failure == CALL_FAILURE_LOCAL)
        rest(probe);
    else if (reply->status == 0)
        judge(probe, reply->cause);
    else if (reply->status >= 400)
        judge(probe, "it answers with an error status");
    else
        judge(probe, reply->is_json || !probe->kind->members ? NULL : "its reply is not JSON");
}

static void send_probe(void *owner)
{
    struct probe *probe = owner;
    if (probe->engine->sources == 0)
        return; /* An operator has removed it. */

    const struct options *options = probe->prober->options;
    struct http_fetch_plan plan = {
        .url = &probe->engine->url,
        .path = probe->kind->path,
        .bearer = options->api_key,
        .body = buffer_slice(&probe->body),
        .content_type = probe->kind->members ? NULL : "multipart/form-data; boundary=" BOUNDARY,
        .reply_bytes_max = 16 * MIB,
        .timeout_s = options->deep_probe_timeout_s,
    };
    probe->fetch = http_fetch_start(&probe->prober->pool, &plan, on_fetched, probe);
    if (!probe->fetch)
        rest(probe);
}

static const struct kind *find_kind(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strcmp(kinds[i].name, name) == 0)
            return &kinds[i];
    }
    return NULL;
}

static bool check(const struct options *options, struct problem *problem)
{
    const struct strings *types = &options->static_model_types;
    if (!options->deep_probes)
        return true;
    if (types->count == 0 || types->count != options->static_backends.count)
        return problem_set(problem, "--static-backend-health-checks needs one entry in "
                                    "--static-model-types for each in --static-backends");
    for (size_t i = 0; i < types->count; i++) {
        if (!find_kind(types->items[i]))
            return problem_set(problem,
                               "--static-model-types cannot hold '%s'; see 'kvroute help probes'",
                               types->items[i]);
    }
    return true;
}

static bool add_probe(struct prober *prober, const struct control *control, struct problem *problem)
{
    size_t position = prober->count++;
    const char *type = control->options->static_model_types.items[position];
    struct probe *probe = &prober->probes[position];
    *probe = (struct probe){prober, .model = control->options->static_models.items[position]};
    probe->kind = find_kind(type);

    struct url url;
    if (!url_parse(slice_of(control->options->static_backends.items[position]), &url, problem))
        return false;
    probe->engine = fleet_add(control->fleet, &url, problem);
    if (!probe->engine)
        return false;
    engine_retain(probe->engine);
    if (probe->engine->sources == 0)
        fleet_remove(probe->engine); /* An operator had removed it, and it must not return here. */

    write_body(probe);
    probe->alarm = alarm_create(control->loop, send_probe, probe);
    if (!probe->alarm || probe->body.failed)
        return problem_set(problem, "out of memory");
    alarm_set(probe->alarm, 0);
    return true;
}

static bool start(const struct control *control, void **state, struct problem *problem)
{
    const struct options *options = control->options;
    size_t count = options->static_backends.count;
    if (!options->deep_probes)
        return true;

    struct prober *prober = *state = calloc(1, sizeof *prober + count * sizeof(struct probe));
    if (!prober)
        return problem_set(problem, "out of memory");
    prober->options = options;
    http_pool_init(&prober->pool, control->loop, 0);
    while (prober->count < count) {
        if (!add_probe(prober, control, problem))
            return false;
    }
    return true;
}

static void stop(void *state)
{
    struct prober *prober = state;
    for (struct probe *probe = prober->probes; probe < prober->probes + prober->count; probe++) {
        http_fetch_cancel(probe->fetch);
        alarm_destroy(probe->alarm);
        buffer_free(&probe->body);
        if (probe->failing)
            fleet_suspend_model(probe->engine, slice_of(probe->model), false);
        if (probe->engine)
            engine_release(probe->engine);
    }
    free(prober);
}

static const enum option restarts_on[] = {
    OPTION_deep_probes,   OPTION_deep_probe_interval_s, OPTION_static_backends,
    OPTION_static_models, OPTION_static_model_types,    OPTION_COUNT,
};

const struct control_part model_probes_part = {start, stop, check, restarts_on};
