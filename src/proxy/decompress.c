/*
 * The decompress step. vLLM reads no compressed body, and SGLang only when it is set up to, so the
 * plain body takes the place of the compressed one, and no later step knows the difference.
 */
#include "proxy/steps.h"

#include "http/decompression.h"

#include <stdlib.h>

/* A helper takes only so many turns at once, so that other work gets in and a client can leave. */
enum {
    HELPER_TURNS = 16
};

struct decompressing {
    uv_work_t work;
    struct request *request;
    struct decompression *decompression;
    enum decompression_status status;
};

void decompressing_free(struct decompressing *job)
{
    if (job)
        decompression_destroy(job->decompression);
    free(job);
}

static enum step replace_body(struct request *request)
{
    struct input *input = &request->input;
    budget_return(input->http.budget, input->http.body.capacity);
    loop_discard(request->proxy->loop, &input->http.body);
    input->http.body = decompression_take(input->decompressing->decompression);
    input->is_decompressed = true;
    decompressing_free(input->decompressing);
    input->decompressing = NULL;
    return STEP_GO_ON;
}

static void advance_on_helper(uv_work_t *work)
{
    struct decompressing *job = CONTAINER_OF(work, struct decompressing, work);
    for (int turn = 0; turn < HELPER_TURNS && job->status == DECOMPRESSION_UNFINISHED; turn++)
        job->status = decompression_advance(job->decompression);
}

static enum step proceed(struct request *request);

static void after_helper(uv_work_t *work, int status)
{
    (void)status;
    request_return_from_helper(CONTAINER_OF(work, struct decompressing, work)->request, proceed);
}

static enum step proceed(struct request *request)
{
    struct decompressing *job = request->input.decompressing;
    switch (job->status) {
    case DECOMPRESSION_UNFINISHED:
        request->is_on_helper = true;
        uv_queue_work(&request->proxy->loop->uv, &job->work, advance_on_helper, after_helper);
        return STEP_WAIT;
    case DECOMPRESSION_DONE:
        return replace_body(request);
    case DECOMPRESSION_CORRUPT:
        return request_fail(request, OUTCOME_INVALID, "the request body cannot be decompressed: %s",
                            decompression_fault(job->decompression));
    case DECOMPRESSION_TOO_LARGE:
        return request_fail(
            request, OUTCOME_TOO_LARGE,
            "the request body is too large once decompressed: --max-payload-size is %zu bytes",
            request_options(request)->body_bytes_max);
    case DECOMPRESSION_OVER_BUDGET:
        return request_fail(
            request, OUTCOME_TOO_LARGE,
            "the request body is too large once decompressed: --max-buffered-bytes is %zu bytes",
            request->input.http.budget->limit);
    default:
        return request_fail(
            request, OUTCOME_EXHAUSTED,
            "the router has no room to decompress this body (--max-buffered-bytes)");
    }
}

/* A body that the router cannot read may pass only where any engine would do for it. */
static enum step pass_unread(struct request *request)
{
    struct fleet_view *view = fleet_view(request->proxy->router->fleet);
    if (!view)
        return request_out_of_memory(request);
    bool needs_model = request_options(request)->requires_model ||
                       request->proxy->router->providers ||
                       view->unlisted.count < view->everyone.count;
    fleet_view_release(view);

    if (needs_model && request->endpoint->is_strict)
        return request_fail(request, OUTCOME_UNSUPPORTED,
                            "the router cannot read the model in a body with this "
                            "Content-Encoding; use one of " CODINGS_ACCEPTED);
    request->input.is_unreadable = true;
    return STEP_GO_ON;
}

enum step step_decompress(struct request *request)
{
    const struct http_request *incoming = &request->input.http;
    enum coding coding = coding_of(&incoming->head);
    if (coding == CODING_NONE || incoming->body.length == 0)
        return STEP_GO_ON;
    if (coding == CODING_UNKNOWN)
        return pass_unread(request);

    struct decompressing *job = request->input.decompressing = calloc(1, sizeof *job);
    if (job)
        job->decompression =
            decompression_create(coding, buffer_slice(&incoming->body),
                                 request_options(request)->body_bytes_max, incoming->budget);
    if (!job || !job->decompression)
        return request_out_of_memory(request);

    /* Most bodies are done in the first turn, which costs less than the trip to a helper. */
    job->request = request;
    job->status = decompression_advance(job->decompression);
    return proceed(request);
}
