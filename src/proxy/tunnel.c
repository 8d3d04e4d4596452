/*
 * The tunnel step, which takes the place of the relay step when an engine accepts a WebSocket. Up
 * to then the handshake is an ordinary request, but for the model, which its query names.
 */
#include "proxy/steps.h"

#include "base/clock.h"
#include "http/websocket.h"
#include "placement/judge.h"

bool tunnel_read_model(struct request *request)
{
    char storage[PATH_BYTES_MAX];
    struct input *input = &request->input;
    buffer_clear(&input->query_model);
    buffer_append(&input->query_model, query_find(input->http.target, "model", storage));
    if (input->query_model.length > 0)
        input->inspection.model = buffer_slice(&input->query_model);
    return !input->query_model.failed;
}

bool tunnel_rename_model(struct request *request, struct slice model)
{
    struct input *input = &request->input;
    struct buffer *target = &input->renamed_target;
    struct buffer earlier = *target; /* A fallback renames the model a second time. */
    *target = (struct buffer){0};
    struct slice query = input->http.target;
    buffer_append(target, slice_cut(&query, '?'));
    for (char separator = '?'; query.length > 0; separator = '&') {
        struct slice parameter = slice_cut(&query, '&');
        buffer_append_byte(target, separator);
        if (slice_starts_with(parameter, "model=")) {
            buffer_append_text(target, "model=");
            url_escape(target, model);
        } else {
            buffer_append(target, parameter);
        }
    }
    input->http.target = buffer_slice(target);
    buffer_free(&earlier);
    return !target->failed;
}

struct result {
    enum outcome outcome;
    enum verdict verdict;
};

static struct result result_of_close(unsigned code)
{
    if (code == WEBSOCKET_INTERNAL_ERROR || code == WEBSOCKET_BAD_GATEWAY)
        return (struct result){OUTCOME_ENGINE_FAILURE, VERDICT_ERROR};
    if (code == WEBSOCKET_GOING_AWAY || code == WEBSOCKET_RESTARTING || code == WEBSOCKET_TRY_LATER)
        return (struct result){OUTCOME_ENGINE_FAILURE, VERDICT_BUSY};
    return (struct result){OUTCOME_SUCCESS, VERDICT_SUCCESS};
}

/*
 * A client can make a sound engine drop its socket, as a binary frame does to vLLM. So a drop is an
 * error, which is judged beside the engine's peers, and not a loss, which is a fault by itself.
 */
static struct result result_of(struct leg *leg, enum websocket_ending ending, unsigned code)
{
    switch (ending) {
    case WEBSOCKET_CLIENT_CLOSED:
        return (struct result){OUTCOME_SUCCESS, VERDICT_SUCCESS};
    case WEBSOCKET_SERVER_CLOSED:
        return result_of_close(code);
    case WEBSOCKET_CLIENT_LOST:
        return (struct result){OUTCOME_CLIENT_LEFT, VERDICT_NONE};
    case WEBSOCKET_SERVER_LOST:
        observe_failure(leg, CALL_FAILURE_CLOSED, "it dropped its WebSocket");
        return (struct result){OUTCOME_ENGINE_FAILURE, VERDICT_ERROR};
    case WEBSOCKET_SERVER_STALLED:
        observe_failure(leg, CALL_FAILURE_TIMEOUT, "it stopped reading its WebSocket");
        return (struct result){OUTCOME_TIMEOUT, VERDICT_ERROR};
    case WEBSOCKET_IDLE:
        return (struct result){OUTCOME_TIMEOUT, VERDICT_NONE};
    case WEBSOCKET_SHUT_DOWN:
        return (struct result){OUTCOME_OVERLOADED, VERDICT_NONE};
    default:
        return (struct result){OUTCOME_EXHAUSTED, VERDICT_NONE};
    }
}

static void on_ended(void *owner, enum websocket_ending ending, unsigned code)
{
    struct request *request = owner;
    struct leg *leg = &request->leg;
    struct result result = result_of(leg, ending, code);
    if (result.verdict != VERDICT_SUCCESS && result.verdict != VERDICT_NONE)
        judge_failure(&leg->lease, (struct failed_attempt){result.verdict, .had_output = true},
                      clock_now_s());
    leg_end_attempt(leg, result.verdict);
    request->outcome = result.outcome;
    request_advance(request, STEP_GO_ON);
}

static void read_usage(void *owner, struct slice text)
{
    struct request *request = owner;
    struct usage_reader *reader = &request->reply.usage;
    usage_read(reader, text);
    if (reader->usage.reported)
        billing_charge_turn(request, &reader->usage);
    reader->usage = (struct usage){0};
}

static void release(void *socket)
{
    websocket_release(socket);
}

static void end(void *socket, struct slice text)
{
    (void)text;
    websocket_release(socket);
}

enum step step_tunnel(struct request *request)
{
    static const struct client_methods methods = {.end = end, .abort = release};
    struct reply *reply = &request->reply;
    struct leg *leg = &request->leg;

    /* vLLM puts usage at the top of a message, and OpenAI's realtime API inside its response. */
    reply->usage = (struct usage_reader){decoder_responses.envelope, true};

    /* Only a connection can ask for a WebSocket, so the client is its exchange. */
    struct websocket *socket = websocket_open(&(struct websocket_plan){
        .exchange = request->client.self,
        .call = leg->attempt.call,
        .headers = relay_write_headers(request, reply->piece.head),
        .first_bytes = reply->piece.text,
        .read_text = request->tenant ? read_usage : NULL,
        .ended = on_ended,
        .owner = request,
    });
    if (!socket)
        return request_out_of_memory(request);
    request->client = (struct client){&methods, socket};
    leg->attempt.call = NULL;

    reply->status = reply->piece.head->status;
    reply->began_s = clock_now_s();
    reply->piece = (struct piece){0};
    leg->lease.is_open_ended = true;
    lease_prefilled(&leg->lease, reply->began_s);
    request_release_input(request);
    return STEP_WAIT;
}
