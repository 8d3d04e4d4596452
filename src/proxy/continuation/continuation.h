/*
 * Moves a stream whose reply has begun to another engine.
 *
 *     keep.c     holds the request and a transcript of the reply, within a budget
 *     move.c     decides whether the stream can move, and joins the new stream to the old
 *     resume.c   the resume step, which makes the request for the rest of the reply
 *     vacate.c   moves streams off an engine that is still sound, at its deadline
 *
 * A move lasts from the end of one attempt to the first output of another. Meanwhile the request
 * goes through the usual phases with a new input.
 */
#pragma once

#include "api/continuation/join.h"
#include "proxy/request.h"

enum move_cause {
    MOVE_BROKEN,
    MOVE_DRAINED,
};

struct move {
    enum move_cause cause;
    enum obstacle obstacle; /* What is counted if the move fails. */
    struct join *join;
    bool is_request_due; /* The request for the next attempt has yet to be made. */
    uint32_t divergences;

    /* While an engine counts the tokens of the text so far. */
    struct http_fetch *fetch;
    struct engine *counter; /* A reference, or NULL. */
    unsigned question;
    unsigned unanswered;

    /* An attempt on a sound engine is only paused, and goes on if the move fails. */
    struct lease paused_lease;
    struct attempt paused_attempt;
};

struct continuation {
    struct http_request http; /* As the client sent it, but for the model's real name. */
    struct transcript transcript;
    size_t charged_bytes;
    struct model *model; /* A reference to the model that is writing the reply, or NULL. */
    uint32_t moves;
    uint32_t breaks;
    struct move *move; /* NULL unless a move is under way. */
};

/* NULL unless a move is under way. */
static inline struct move *request_move(const struct request *request)
{
    return request->continuation ? request->continuation->move : NULL;
}

/* keep.c */

/* When a stream's reply begins. Takes the input's HTTP request over, or notes why it does not. */
void continuation_keep(struct request *request);

/* A reader. At an engine's error or abort it may begin a move, and then cuts the piece short. */
void continuation_read(struct request *request, struct slice events);

void continuation_free(struct request *request);

/* move.c */

/* Call while the old attempt has its lease. Without an obstacle, a move is then under way. */
enum obstacle move_begin(struct request *request, enum move_cause cause);

/* The same for a stream that has broken. Any obstacle is reported, and the result is then false. */
bool move_after_break(struct request *request);

/* Begins a move if the stream's engine is silent. One that cannot move is better off waiting. */
bool move_from_silence(struct request *request);

/* Reports that the stream stays where it is, or ends there. */
void move_forgo(struct request *request, enum move_cause cause, enum obstacle obstacle);

/* The targets for the model that began the reply. May be NULL. */
const struct pool *move_pool(const struct request *request, const struct fleet_view *view);

/* For the attempt that is about to be sent. */
void move_prepare_attempt(const struct leg *leg, struct edits *edits);

/* For the retry phase, after an attempt whose output did not fit. */
enum step move_retry_misfit(struct leg *leg);

/* The new attempt's output fits, and is about to be relayed. */
void move_complete(struct request *request);

/* A reader, for the stream of an attempt that has been joined to the reply. */
void move_rewrite(struct request *request, struct slice events);

void move_free(struct request *request);
void join_destroy(struct join *join); /* Accepts NULL. */

/* resume.c */
enum step step_resume(struct request *request);

/* vacate.c */

/* For a move that would have to wait. True means that the stream is to stay, and try again later.
 */
bool vacate_postpone(struct request *request);

/* Goes back to the paused attempt, in place of failing. False means that there is none. */
bool vacate_undo(struct request *request);

/* Ends the paused attempt, if there is one. */
void vacate_end_paused(struct request *request);
