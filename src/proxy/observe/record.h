/* What is told of one request afterwards. It holds no prompt text and no credentials. */
#pragma once

#include "api/usage.h"
#include "base/buffer.h"
#include "placement/explanation.h"
#include "placement/reuse.h"
#include "scheduler/flows.h"
#include "tenants/account.h"

/* Why a model route gave a request its model. */
enum model_choice {
    CHOICE_NONE,
    CHOICE_WEIGHT,
    CHOICE_STORED_RESPONSE,
    CHOICE_REQUESTED_ENGINE,
    CHOICE_NO_ENGINE,
    CHOICE_OVERLOAD,
};

struct waits {
    double queued_s; /* For admission or an engine. */
    double held_s;
};

/* One placement, and what came of it if it was sent. Times count from the request's arrival. */
struct attempt_record {
    struct list link;
    enum role role;
    bool was_sent;
    double sent_s;
    double ended_s;      /* Zero until then. */
    int status;          /* The engine's, or zero. */
    const char *failure; /* Why there was no whole reply, or NULL. */

    const char *move_cause; /* NULL unless it took over a stream that had begun. */
    uint32_t handed_tokens;

    /* Engines may leave first, so its targets are cleared. Their names follow, in its order. */
    struct explanation explanation;
    char names[];
};

struct record {
    struct list link;
    uint64_t number; /* Of its ending, among all loops'. Zero while it is open. */
    double arrived_s;
    const char *route;
    struct slice id; /* These three borrow `text`. */
    struct slice model;
    struct slice tenant;  /* Empty if it has none. */
    const char *provider; /* NULL unless the model is served outside the fleet. */
    bool streamed;

    /* NULL unless it named a model route. The route's name is followed by the one `model` borrows.
     */
    char *model_route;
    enum model_choice model_choice;
    struct decision provider_decision; /* All zeros unless a route has sent it to a provider. */

    enum awaited awaited;
    enum hold_reason held_for; /* Why it was first held. */
    double waiting_since_s;
    struct waits waits; /* Those that are over. */

    struct list attempts;
    uint32_t attempt_count; /* Only the first few and the last are kept. */
    uint32_t moves;
    const char *unmoved_reason;

    int status; /* What the client was told, or zero. */
    const char *outcome;
    double first_token_s; /* Zero if none was seen. */
    double ended_s;
    struct usage usage;
    struct reuse reuse;
    struct charge charge;

    char text[];
};

/* Each is NULL if there is no memory. */
struct record *record_create(struct slice id, struct slice model, struct slice tenant);
struct attempt_record *attempt_record_create(const struct explanation *explanation, enum role role);

void record_destroy(struct record *record);

/* The last that was sent for that role. May be NULL. */
const struct attempt_record *record_last_sent(const struct record *record, enum role role);

/* The one whose reply the client gets. May be NULL. */
const struct attempt_record *record_main_attempt(const struct record *record);

/* With the one under way, when the request is that old. */
struct waits record_waits(const struct record *record, double age_s);

/* For --decision-headers. */
void record_write_headers(const struct record *record, struct buffer *headers);

/* record_json.c */

void record_write(const struct record *record, struct buffer *out);

/* These add members to an object. `engine` is NULL, and `decision` zeros, if none was made. */
void model_choice_write(const char *route, enum model_choice choice, struct buffer *out);
void awaited_write(enum awaited awaited, struct buffer *out);
void decision_write(const char *engine, struct decision decision, struct buffer *out);
void attempt_record_write_placement(const struct attempt_record *attempt, struct buffer *out);

/* `usage` is NULL if the prompt was not served, and so its tokens have no causes. */
void reuse_write(const struct reuse *reuse, const struct usage *usage, struct buffer *out);

static inline struct uses reuse_settle_by(const struct reuse *reuse, const struct usage *usage)
{
    return reuse_settle(reuse, usage->reported ? &usage->prompt_tokens : NULL,
                        usage->cached_reported ? &usage->cached_tokens : NULL);
}
