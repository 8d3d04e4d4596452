/*
 * A request on its way through the proxy. Private to this folder.
 *
 *     key.c    admit.c   lookup.c    dispatch.c   leg.c     relay.c    request.c
 *     key  ->  admit  -> look up  -> place    ->  send  ->  relay  ->  finish
 *                                      ^------ retry.c --'
 *
 * In a split fleet, split.c does the placing, for two legs. After admission, pin.c finds the engine
 * that holds a stored response, and turns a request for a provider's model off to providers/send.c.
 * Along the way, each step tells observe/ what it has done.
 *
 * Each step ends by calling the next, by waiting for an event, or by finishing the request. Any
 * function here may do the last, so a call to one is the last thing that its caller does with the
 * request, unless it returns a result that says otherwise.
 */
#pragma once

#include "api/edits.h"
#include "api/events.h"
#include "api/inspection.h"
#include "api/usage.h"
#include "http/call.h"
#include "proxy/held_reply.h"
#include "proxy/observe/observe.h"
#include "proxy/proxy.h"
#include "proxy/request_id.h"

enum {
    QUOTED_MODEL_BYTES_MAX = 200
};

/* The request's business with engines of one role, one attempt at a time. */
struct leg {
    struct request *request;
    enum role role;
    const struct policy *policy;

    struct lease lease;
    struct http_call *call;
    struct splice body;
    struct held_reply *held;
    double started_s; /* Zero unless this attempt has been sent. */
    int sent_rank;
    int status;       /* Of the engine's reply; zero until it comes. */
    int error_status; /* What the first error event in its stream stands for, or zero. */
    bool is_events;
    bool ends_at_close;
    bool has_output;
    struct event_framer framer;
    struct attempt_record *noted;

    uint32_t attempts;
    struct buffer failed; /* Pointers to the engines of earlier attempts. */
};

/* Why the last attempt failed, for the client to hear if no other is made. */
struct setback {
    struct held_reply *refusal;
    enum call_failure failure;
    const char *cause;
    uint32_t retries; /* Of those that count against the limit. */
    struct alarm *backoff;
};

/* The one engine that can serve the request, if there is one. */
struct pin {
    struct engine *engine; /* A reference, or NULL. */
    bool is_follow_up;     /* The request refers to a stored response. */
    struct search *search;
    struct pool pool;
};

struct relay {
    int status; /* Zero until the client is bound to one reply, after which nothing is retried. */
    int error_status; /* What the first error event in that reply stands for, or zero. */
    double began_s;

    /* A stream that waits for its first output may be sent a head and comments in the meantime. */
    struct list silent;
    double heartbeat_s;
    bool has_early_head;
    bool is_backed_up;

    bool events;
    bool mid_event;      /* The client has been sent only the start of a very long event. */
    bool readable;       /* Text that may hold usage. */
    bool opens_response; /* The id of a response that the engine may store is still to come. */
    bool said_done;      /* The client has been sent the stream's closing event. */
    struct usage_reader usage;

    /* Of a split request. */
    bool merges_usage;
    struct usage prefill_usage;
};

struct request {
    struct list link; /* Among its loop's open requests. */
    struct proxy *proxy;
    struct http_exchange *exchange; /* NULL once the client has left. */
    const struct endpoint *endpoint;
    struct request_id id;
    double arrived_s;

    /* Freed when the reply begins, so that an open stream costs the same whatever its prompt. */
    struct http_request incoming;
    struct inspection inspection;
    struct lookup *lookup;
    struct exact_knowledge exact;
    struct split *split;
    struct setback setback;
    struct pin pin;
    struct vetting *vetting;

    bool on_helper;     /* A helper thread is reading the request, and nothing may free it. */
    bool may_ask_feeds; /* They held something when the request came. */
    bool is_dry_run;
    bool admitted;
    bool has_slot;  /* Under --max-concurrent-requests. It is given up to wait for an engine. */
    bool is_vetted; /* For its next attempt. */
    struct waiter *waiter;
    struct hold hold;

    const struct provider *provider; /* NULL unless the model is served outside the fleet. */
    struct model *model;
    const struct connector *connector; /* The router's, when the request came. */
    unsigned needs;
    uint64_t fingerprint;
    uint32_t text_bytes; /* Of the prompt, if it is all text. */
    struct reuse reuse;
    struct observation observed;

    struct leg leg; /* The one whose reply the client gets. */
    struct relay relay;
};

/* request.c */

/* Clears `on_helper`. False means that the client left meanwhile, and the request has finished. */
bool request_back_from_helper(struct request *request);

void request_free_input(struct request *request);

/*
 * Every request ends with these two. Between them goes the end of the reply, so that a client who
 * has it finds the load already returned and the request counted.
 */
void request_settle(struct request *request, enum outcome outcome);
void request_destroy(struct request *request);

/* Tells the client why, and finishes. */
void request_fail(struct request *request, enum outcome outcome, const char *format, ...)
    PRINTF_LIKE(3);
void request_out_of_memory(struct request *request);

/* Moves the requests that wait in vain on an engine which has been found unresponsive. */
void requests_leave_unresponsive(struct proxy *proxy);

/* key.c */

/* Tells this request, in that role, from all but its own copies. Never zero. */
static inline uint64_t request_fingerprint(const struct request *request, enum role role)
{
    return MAX(hash_chain(request->fingerprint, role), 1);
}

void request_key(struct request *request);

/* The targets for the model that the request names. NULL means that the model is unknown. */
const struct pool *request_pool(const struct request *request, const struct fleet_view *view);

/* model_name.c */

/* Follows an alias and then a provider's, and sets `provider`. The name is good for this turn. */
struct slice request_resolve_name(struct request *request, const struct fleet_view *view);

/* admit.c */

void request_admit(struct request *request);

/* Whether the request must let others, who wait for engines of that role, go first. */
bool request_must_yield(const struct request *request, enum role role);

/* Dispatches again when an engine of that role may have room, or fails if it cannot wait. */
void request_wait_for_engine(struct request *request, enum role role, bool engines_are_full);

/* Dispatches again at the time that placement gave, on holding the request. */
void request_hold(struct request *request);

/* After a wait for an engine. False means that the request waits on, or has finished. */
bool request_regain_slot(struct request *request);

void request_leave_queue(struct request *request);
void request_release_admission(struct request *request);
void request_announce_room(const struct request *request);

/* pin.c */

/* False means that ?id= names no engine of the pool, and the request has finished. */
bool request_pin_by_query(struct request *request, const struct pool *pool);

/* The step after admission. */
void request_steer(struct request *request);

bool leg_is_pinned(const struct leg *leg);

/* The result lasts as long as `pool`, and until the next call. */
const struct pool *pin_narrow(struct pin *pin, const struct pool *pool);

/* Takes each piece of a reply while `opens_response`. */
void request_note_holder(struct request *request, struct slice text);

void pin_free(struct pin *pin);

/* providers/send.c */

void request_send_to_provider(struct request *request);
void request_failed_at_provider(struct request *request, enum call_failure failure,
                                const char *cause);

/* lookup.c */

void request_look_up(struct request *request);
void lookup_free(struct lookup *lookup); /* Accepts NULL. */

/* dispatch.c */

/* Places and sends whatever is due: at first, after a wait, and for a retry. */
void request_dispatch(struct request *request);

/* What leg_place would ask for, to be adjusted first if need be. */
struct placement_request leg_wants(const struct leg *leg, const struct pool *pool);

/* These three never finish the request. The first says which leg is due; `pool` may be NULL. */
enum placement_result request_place(struct request *request, const struct pool *pool,
                                    struct leg **leg);
enum placement_result leg_place(struct leg *leg, const struct placement_request *wanted);
bool leg_has_candidate(const struct leg *leg);

/* Waits, or gives up, after a placement that was not made. */
void request_unplaced(struct request *request, enum role role, enum placement_result result);

/* dry_run.c */

/* `pool` may be NULL. */
void request_dry_run(struct request *request, const struct pool *pool);

/* leg.c */

/* Frees `edits`. `wire_id` may be NULL. False means that the request has finished. */
bool leg_send(struct leg *leg, struct edits *edits, const char *wire_id);

/* Counts the attempt, closes its connection if that is still open, and returns its lease. */
void leg_end_attempt(struct leg *leg, enum verdict verdict);

/* receive.c */

void leg_received(void *owner, const struct http_head *head, struct slice body, bool last);
bool head_opens_events(const struct http_head *head);
int status_of_error_event(struct slice data);

/* heartbeat.c. None of these finishes the request. */

void heartbeat_start(struct request *request);
void heartbeat_stop(struct request *request);

/* Sends the comment, after `head` or else a head of our own if the client has none yet. */
void heartbeat_send(struct request *request, const struct http_head *head, struct slice comment);

/* vet.c */

/* False means that the request will be dispatched again later, or has finished. */
bool request_vet(struct request *request, const struct fleet_view *view);
void vetting_free(struct request *request);

/* retry.c */

/* Ends the attempt of a reply that has reached the client, and has the judge note any failure. */
void leg_finish(struct leg *leg);

/* The client has left. Ends the attempt as a stall, if that is what the client gave up on. */
void leg_abandon(struct leg *leg);

/* Moves the leg if its engine is unresponsive, and says whether it did. Accepts NULL. */
bool leg_leave_unresponsive(struct leg *leg);

/* The attempt has ended in a held error reply, or in no reply. */
void leg_refused(struct leg *leg);
void leg_failed(void *owner, enum call_failure failure, const char *cause);

/* Gives the client the last attempt's failure. False means that there was none. */
bool request_report_setback(struct request *request);

/* split.c */

/* As request_place. A request that goes on one leg alone is left with no `split`. */
enum placement_result split_place(struct request *request, const struct pool *pool,
                                  struct leg **leg);
enum placement_result split_place_decode(struct request *request, const struct pool *pool);

/* Takes the leg that split_place has placed. */
void split_send(struct leg *leg, const struct pool *pool);

/* More has come of a held reply that is no error. */
void split_received(struct leg *leg);

/* Undoes whatever cannot outlive that leg's attempt. */
void split_unwind(struct leg *leg);

/* NULL unless the request has a prefill leg that is under way. */
struct leg *split_open_prefill(const struct request *request);

void split_free(struct request *request);

/* relay.c */

void relay_comment(struct request *request, const struct http_head *head, struct slice comment);

/* `body` is whole events, if the reply is a stream of events. */
void relay_receive(struct request *request, const struct http_head *head, struct slice body,
                   bool last);

/* Relays, and frees, a reply that was held. */
void relay_held(struct request *request, struct held_reply *reply);

/* The client has gone. Counts what the engine reported, and says how the request ended. */
enum outcome relay_client_left(struct request *request);

/* Ends a reply that has begun, in a way that the client cannot take for success. */
void relay_break(struct request *request, int status, const char *message);
