/* A request on its way through the proxy. request.c has its whole course. Private to this folder.
 */
#pragma once

#include "api/continuation/obstacle.h"
#include "api/inspection.h"
#include "api/usage.h"
#include "proxy/client.h"
#include "proxy/leg.h"
#include "proxy/observe/observe.h"
#include "proxy/proxy.h"
#include "proxy/request_id.h"
#include "tenants/account.h"

enum {
    QUOTED_MODEL_BYTES_MAX = 200
};

enum phase {
    PHASE_DECOMPRESS,
    PHASE_KEY,
    PHASE_RESERVE,
    PHASE_ADMIT,
    PHASE_PIN,
    PHASE_LOOK_UP,
    PHASE_PLACE,
    PHASE_SEND,
    PHASE_RETRY,
    PHASE_CHANGE_MODEL,
    PHASE_RELAY,
    PHASE_RESUME,
    PHASE_TUNNEL,
    PHASE_END,

    /* A dry run has these in place of the others after the key. */
    PHASE_RECALL,
    PHASE_EXPLAIN,
};

/* What the client sent. It is freed when the reply begins, but see continuation/. */
struct input {
    struct http_request http;
    struct inspection inspection;
    uint64_t fingerprint;
    struct buffer salt;    /* The engine gets this in place of the client's, unless it is empty. */
    struct keying *keying; /* Only while a helper thread reads the body. */

    struct decompressing *decompressing; /* Only during that step. */
    bool is_decompressed;                /* The head still names the coding that the body had. */
    bool is_unreadable;                  /* The body has a coding that the router does not know. */

    /* Of a WebSocket's handshake. */
    struct buffer query_model;
    struct buffer renamed_target;
};

/* How the latest attempts failed, for the client to hear if no other is made. */
struct setback {
    struct held_reply *refusal;
    enum call_failure failure;
    const char *cause;
    uint32_t retries;   /* Those that count against the limit. */
    bool is_for_load;   /* The refusal says that its sender has no room. */
    bool blamed_engine; /* So the latest retry was allowed to overdraw the budget. */
};

/* The one engine that can serve the request, if there is one. */
struct pin {
    struct engine *engine; /* A reference, or NULL. */
    bool is_follow_up;     /* The request names an object that an engine holds. */
    bool has_lost_holder;  /* The engine that is known to hold the object is unhealthy. */
    char given_id[56];     /* For the object that the request creates, if the router names it. */
    struct search *search;
    struct pool pool;
};

/* What it takes to choose engines. It is freed with the input. */
struct routing {
    const struct connector *connector; /* The router's, when the request came. */
    unsigned needs;
    bool may_ask_feeds; /* The feeds held something when the request came. */
    struct pin pin;
    struct lookup *lookup;
    struct exact_knowledge exact;
    struct vetting *vetting;
    bool is_vetted; /* For the next attempt. */
    struct split *split;
    struct setback setback;
    uint32_t refused_context_tokens; /* The longest context that it has proved too long for. */

    struct alarm *alarm;  /* For the end of a wait or a backoff. */
    struct flow_key flow; /* In which it last waited for an engine. */
    enum awaited awaited; /* As the observers were last told. */
    double waiting_since_s;
};

/* How far a request has come through the models of a route. All zeros if it names no route. */
struct route_progress {
    uint64_t name_hash;
    uint64_t conversation;
    bool is_divided; /* More than one of the route's targets has a weight. */

    uint64_t model_hash; /* Of the name of the model that was chosen last. */
    enum model_choice choice;
    uint32_t tried;      /* A bit for each position in the route. */
    bool seeks_response; /* The model of the stored response that it follows is not yet known. */
    bool is_change_due;  /* The body still names the model before. */
    bool has_changed;    /* So the request has been admitted already. */
};

/* What the client gets. */
struct reply {
    int status; /* Zero until the client is bound to one reply, which can then only be continued. */
    int error_status; /* What the first error event in that reply stands for, or zero. */
    double began_s;

    /* The next part to relay. It borrows the read that brought it, or one of the two below. */
    struct piece piece;
    struct held_reply *held;
    struct buffer edited;

    /* A stream that waits for its first output may be sent a head and comments in the meantime. */
    struct list silent;
    double heartbeat_s;
    bool has_early_head;
    bool is_backed_up;

    unsigned readers; /* A bit for each reader that the reply needs; see readers.c. */
    bool events;
    bool mid_event; /* The client has been sent only the start of a very long event. */
    bool said_done; /* The client has been sent the stream's closing event. */
    struct usage_reader usage;
    struct usage prefill_usage; /* Of a split request. */

    enum obstacle obstacle; /* Why the request has no continuation, if its reply is a stream. */
    bool is_staying;        /* The stream could not move off a drained engine. */
    bool is_unjoinable;     /* The piece cannot be made part of the reply. */
    struct join *join;      /* NULL unless the attempt continues an earlier one. */
    struct buffer withheld_error; /* The engine's last events, in case the stream cannot move. */
};

/* What a tenant's request has reserved, and what it is charged. */
struct bill {
    struct reservation reservation;
    struct charge charge;
    bool is_open;
    bool was_sent;
    bool hides_usage; /* The router asked for the stream's usage, and the client did not. */
};

struct request {
    struct list link; /* Among its loop's open requests. */
    struct proxy *proxy;
    struct client client; /* Has no methods once the client has left. */
    const struct endpoint *endpoint;
    struct request_id id;
    double arrived_s;
    bool is_dry_run;
    struct tenant *tenant; /* A reference, set before it starts. NULL for a plain key, or none. */

    enum phase phase;
    bool is_on_helper; /* A helper thread is reading the request, so nothing else may touch it. */
    struct leg *failed_leg; /* Set from the end of a failed attempt until the retry phase. */
    enum outcome outcome;

    const struct provider *provider; /* NULL unless the model is served outside the fleet. */
    struct model *model;
    struct route_progress route;
    uint32_t text_bytes; /* Of the prompt, if it is all text. */
    struct reuse reuse;
    struct bill bill;
    struct sealing *sealing; /* NULL unless the client knows an object by a sealed id. */
    struct ticket ticket;
    struct task wake;
    struct observation observed;

    struct input input;
    struct routing routing;
    struct leg leg; /* The one whose reply the client gets. */
    struct reply reply;
    struct continuation *continuation; /* NULL unless the reply is a stream that could move. */
};

/* For a client. NULL means out of memory. Starting takes `incoming` over, and may end the request.
 */
struct request *request_create(struct proxy *proxy, struct client client,
                               const struct endpoint *endpoint, bool is_dry_run);
void request_start(struct request *request, const struct http_request *incoming);

/* What a client reports of its `owner`, a request. The last means that the router is stopping. */
void request_client_left(void *owner);
void request_client_drained(void *owner);
void request_expire(void *owner);

/*
 * Whatever a step waited for calls one of these three, as the last thing that it does, since they
 * alone may free the request. The first takes the result of the rest of the step's work.
 */
void request_advance(struct request *request, enum step step);
void request_repeat_step(struct request *request);
void request_return_from_helper(struct request *request, enum step (*rest)(struct request *));

/* These note what the client is to be told, and return STEP_FAIL for the step to pass on. */
enum step request_fail(struct request *request, enum outcome outcome, const char *format, ...)
    PRINTF_LIKE(3);
enum step request_out_of_memory(struct request *request);

/* Leaves the request with its input, and as if no engine had been looked for. */
void request_forget_routing(struct request *request);

/* Frees the input and the routing. */
void request_release_input(struct request *request);

static inline const struct options *request_options(const struct request *request)
{
    return request->proxy->router->options;
}

static inline double request_deadline_s(const struct request *request)
{
    return request->arrived_s + request_options(request)->request_timeout_s;
}

/* Tells this request, in that role, from all but its own copies. Never zero. */
static inline uint64_t request_fingerprint(const struct request *request, enum role role)
{
    return MAX(hash_chain(request->input.fingerprint, role), 1);
}
