/* One batch is out at a time. While the collector fails, the rest wait in the tracer's buffer. */
#include "tracing/otlp/exporter.h"

#include "base/log.h"
#include "http/fetch.h"
#include "http/grpc.h"
#include "metrics/metrics.h"
#include "tracing/otlp/settings.h"

#include <stdlib.h>

enum {
    TRIES_MAX = 6,
    REPLY_BYTES_MAX = 65536,
};

static const double backoff_s_max = 30;
static const double flush_s = 2;
static const double idle_connection_s = 30;

struct exporter {
    struct tracer tracer;
    struct otlp_settings settings;
    double interval_s;
    double timeout_s;

    pthread_t thread;
    struct loop loop;
    uv_async_t filled;
    struct task stop;
    struct alarm *next_export;
    struct alarm *flush_deadline;

    struct http_pool pool;
    struct http_fetch *fetch;
    struct grpc_channel *channel;

    struct span_batch *batch; /* Being sent, or waiting to be sent again. */
    unsigned tries;
    double resumes_s; /* The collector has asked for no export before this time. */
    bool is_sending;
    bool is_failing; /* The log has said so. */
    bool is_stopping;
};

/* How one try went. */
struct delivery {
    const char *fault; /* NULL if the collector took the batch. */
    bool may_pass;
    struct slice response;
    double retry_after_s;
};

static void count_spans(const char *outcome, size_t count)
{
    if (count > 0)
        metrics_record(METRIC_SPANS, LABELS(outcome), (double)count);
}

static void drop_batch(struct exporter *exporter)
{
    span_batch_destroy(exporter->batch);
    exporter->batch = NULL;
    exporter->tries = 0;
}

static void shut_down(void *owner)
{
    struct exporter *exporter = owner;
    size_t lost = 0;
    while (exporter->batch || (exporter->batch = tracer_take(&exporter->tracer, false))) {
        lost += exporter->batch->count;
        drop_batch(exporter);
    }
    if (lost > 0)
        log_warning("stopping with %zu spans that the collector has not taken", lost);

    http_fetch_cancel(exporter->fetch);
    http_pool_empty(&exporter->pool);
    grpc_channel_destroy(exporter->channel);
    alarm_destroy(exporter->next_export);
    alarm_destroy(exporter->flush_deadline);
    uv_close((uv_handle_t *)&exporter->filled, NULL);
    loop_finish(&exporter->loop);
}

static void note_health(struct exporter *exporter, const char *fault)
{
    const char *url = exporter->settings.url.text;
    if (fault && !exporter->is_failing)
        log_warning("cannot export spans to %s over %s: %s", url,
                    exporter->settings.uses_grpc ? "gRPC" : "HTTP", fault);
    else if (!fault && exporter->is_failing)
        log_info("exporting spans to %s again", url);
    exporter->is_failing = fault != NULL;
}

static void count_taken(struct exporter *exporter, struct slice response)
{
    struct slice cause;
    size_t count = exporter->batch->count;
    uint64_t rejected = span_read_rejections(response, &cause);
    rejected = MIN(rejected, count);
    count_spans("exported", count - rejected);
    count_spans("rejected", rejected);

    struct problem problem;
    if (rejected > 0)
        problem_set(&problem, "it rejects some: %.*s", SLICE_PRINT(cause));
    note_health(exporter, rejected > 0 ? problem.message : NULL);
}

static void on_delivered(struct exporter *exporter, struct delivery delivery)
{
    exporter->is_sending = false;
    metrics_count(METRIC_SPAN_EXPORTS, LABELS(delivery.fault ? "failure" : "success"));
    if (delivery.fault)
        note_health(exporter, delivery.fault);
    else
        count_taken(exporter, delivery.response);

    double asked_s = delivery.may_pass ? delivery.retry_after_s : 0;
    exporter->resumes_s = loop_now_s(&exporter->loop) + asked_s;
    if (delivery.fault && delivery.may_pass && exporter->tries < TRIES_MAX) {
        double wait_s = MIN(exporter->interval_s * (1U << (exporter->tries - 1)), backoff_s_max);
        alarm_set(exporter->is_stopping ? exporter->flush_deadline : exporter->next_export,
                  exporter->is_stopping ? 0 : MAX(wait_s, asked_s));
        return;
    }

    if (delivery.fault)
        count_spans(delivery.may_pass ? "failed" : "rejected", exporter->batch->count);
    drop_batch(exporter);
    alarm_set(exporter->next_export,
              exporter->is_stopping ? 0 : MAX(exporter->interval_s, asked_s));
    uv_async_send(&exporter->filled); /* Another may have filled meanwhile. */
}

/* OTLP lists the statuses that are worth another try, for each protocol. */
static void on_called(void *owner, const struct grpc_result *result)
{
    int status = result->status;
    struct problem problem;
    problem_set(&problem, "%s (gRPC status %d)", result->cause, status);
    on_delivered(owner,
                 (struct delivery){
                     .fault = status == GRPC_OK ? NULL : problem.message,
                     .may_pass = status == GRPC_UNAVAILABLE || status == GRPC_CANCELLED ||
                                 status == GRPC_DEADLINE_EXCEEDED || status == GRPC_ABORTED ||
                                 status == GRPC_OUT_OF_RANGE || status == GRPC_DATA_LOSS ||
                                 (status == GRPC_RESOURCE_EXHAUSTED && result->retry_after_s > 0),
                     .response = result->message,
                     .retry_after_s = result->retry_after_s,
                 });
}

static void on_fetched(void *owner, const struct http_fetched *result)
{
    struct exporter *exporter = owner;
    int status = result->status;
    struct problem problem;
    problem_set(&problem, "HTTP status %d", status);
    const char *fault = status == 0 ? result->cause : problem.message;

    exporter->fetch = NULL;
    on_delivered(exporter,
                 (struct delivery){
                     .fault = status >= 200 && status < 300 ? NULL : fault,
                     .may_pass = status == 0 || status == 429 || (status >= 502 && status <= 504),
                     .response = result->is_json ? NO_SLICE : result->body,
                     .retry_after_s = result->retry_after_s,
                 });
}

static bool send_message(struct exporter *exporter, struct slice message)
{
    const struct otlp_settings *settings = &exporter->settings;
    struct slice headers = buffer_slice(&settings->headers);
    if (settings->uses_grpc) {
        struct grpc_plan plan = {"/opentelemetry.proto.collector.trace.v1.TraceService/Export",
                                 headers, message, exporter->timeout_s};
        return grpc_call(exporter->channel, &plan);
    }

    struct http_fetch_plan plan = {
        .url = &settings->url,
        .path = settings->path,
        .body = message,
        .content_type = "application/x-protobuf",
        .headers = headers,
        .reply_bytes_max = REPLY_BYTES_MAX,
        .timeout_s = exporter->timeout_s,
    };
    exporter->fetch = http_fetch_start(&exporter->pool, &plan, on_fetched, exporter);
    return exporter->fetch != NULL;
}

static void follow_certificates(struct tls_context *context)
{
    struct problem problem;
    if (context && tls_context_files_changed(context) && !tls_context_reload(context, &problem))
        log_warning("keeping the old TLS files for the trace collector: %s", problem.message);
}

static void send_batch(struct exporter *exporter)
{
    follow_certificates(exporter->settings.url.tls_context);
    alarm_clear(exporter->next_export);
    exporter->tries++;

    struct buffer message = {0};
    span_write_export(&message, buffer_slice(&exporter->settings.resource),
                      buffer_slice(&exporter->batch->spans));
    exporter->is_sending = !message.failed && send_message(exporter, buffer_slice(&message));
    buffer_free(&message);
    if (!exporter->is_sending)
        on_delivered(exporter, (struct delivery){"out of memory", .may_pass = true});
}

static void on_export_due(void *owner)
{
    struct exporter *exporter = owner;
    if (!exporter->batch)
        exporter->batch = tracer_take(&exporter->tracer, false);

    if (exporter->batch)
        send_batch(exporter);
    else if (exporter->is_stopping)
        shut_down(exporter);
    else
        alarm_set(exporter->next_export, exporter->interval_s);
}

static void on_filled(uv_async_t *filled)
{
    struct exporter *exporter = CONTAINER_OF(filled, struct exporter, filled);
    if (exporter->batch || loop_now_s(&exporter->loop) < exporter->resumes_s)
        return;
    exporter->batch = tracer_take(&exporter->tracer, true);
    if (exporter->batch)
        send_batch(exporter);
}

static void announce_filled(struct tracer *tracer)
{
    uv_async_send(&CONTAINER_OF(tracer, struct exporter, tracer)->filled);
}

static void begin_flush(struct task *task)
{
    struct exporter *exporter = CONTAINER_OF(task, struct exporter, stop);
    exporter->is_stopping = true;
    alarm_set(exporter->flush_deadline, flush_s);
    if (!exporter->is_sending)
        alarm_set(exporter->next_export, 0);
}

static void *run(void *exporter)
{
    loop_run(&((struct exporter *)exporter)->loop);
    return NULL;
}

static bool start_thread(struct exporter *exporter, struct problem *problem)
{
    struct loop *loop = &exporter->loop;
    if (!loop_init(loop) || uv_async_init(&loop->uv, &exporter->filled, on_filled) != 0)
        return problem_set(problem, "cannot create an event loop: too many open files");
    http_pool_init(&exporter->pool, loop, idle_connection_s);
    exporter->channel = grpc_channel_create(loop, &exporter->settings.url, on_called, exporter);
    exporter->next_export = alarm_create(loop, on_export_due, exporter);
    exporter->flush_deadline = alarm_create(loop, shut_down, exporter);

    int error = ENOMEM;
    if (exporter->channel && exporter->next_export && exporter->flush_deadline) {
        alarm_set(exporter->next_export, exporter->interval_s);
        error = pthread_create(&exporter->thread, NULL, run, exporter);
    }
    if (error != 0) {
        shut_down(exporter);
        loop_run(loop);
        return problem_set(problem, "cannot start a thread: %s", strerror(error));
    }
    pthread_setname_np(exporter->thread, "kvroute-spans");
    return true;
}

static void destroy(struct exporter *exporter)
{
    otlp_settings_free(&exporter->settings);
    free(exporter);
}

bool exporter_start(const struct options *options, struct tracer **tracer, struct problem *problem)
{
    if (options->otlp_endpoint && !options->enable_trace && !options->otel_endpoint)
        log_warning("--otlp-traces-endpoint does nothing without --enable-trace");
    if (!otlp_is_wanted(options))
        return true;

    struct exporter *exporter = malloc(sizeof *exporter);
    if (!exporter)
        return problem_set(problem, "out of memory");
    *exporter = (struct exporter){
        .tracer = {.bytes_max = options->otel_buffer_bytes, .filled = announce_filled},
        .interval_s = options->otel_interval_s,
        .timeout_s = options->otel_timeout_s,
        .stop.run = begin_flush,
    };
    tracer_init(&exporter->tracer);

    const struct otlp_settings *settings = &exporter->settings;
    if (!otlp_settings_read(&exporter->settings, options, problem) ||
        !start_thread(exporter, problem)) {
        destroy(exporter);
        return false;
    }
    exporter->tracer.sampler = settings->sampler;
    *tracer = &exporter->tracer;
    log_info("exporting spans to %s over %s", settings->url.text,
             settings->uses_grpc ? "gRPC" : "HTTP");
    return true;
}

void exporter_stop(struct tracer *tracer)
{
    if (!tracer)
        return;
    struct exporter *exporter = CONTAINER_OF(tracer, struct exporter, tracer);
    loop_post(&exporter->loop, &exporter->stop);
    pthread_join(exporter->thread, NULL);
    destroy(exporter);
}
