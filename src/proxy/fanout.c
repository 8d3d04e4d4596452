#include "proxy/fanout.h"

#include <stdlib.h>

#define REPLY_BYTES_MAX (4 * MIB)

enum {
    OPEN_QUESTIONS_MAX = 32
};

struct question {
    struct engine *engine; /* Held until the fan-out is destroyed. */
    const char *method;
    const char *path;
};

struct line {
    struct fanout *fanout;
    struct question question;
    struct http_fetch *fetch; /* NULL while the line is free. */
};

struct fanout {
    struct fanout_plan plan;
    struct http_pool *pool;
    struct alarm *start;
    double deadline_s;
    struct buffer headers;
    struct buffer body;

    struct buffer questions;
    size_t asked;
    struct line lines[OPEN_QUESTIONS_MAX];
};

static size_t question_count(const struct fanout *fanout)
{
    return fanout->questions.length / sizeof(struct question);
}

static bool report(const struct line *line, const struct http_fetched *answer)
{
    const struct fanout_plan *plan = &line->fanout->plan;
    return plan->heard(plan->owner, line->question.engine, line->question.path, answer);
}

static void advance(void *owner);

static void on_answer(void *owner, const struct http_fetched *answer)
{
    struct line *line = owner;
    struct fanout *fanout = line->fanout;
    line->fetch = NULL;
    if (report(line, answer))
        advance(fanout);
    else
        fanout->plan.finished(fanout->plan.owner);
}

/* False means that the owner has heard enough. */
static bool ask_next(struct fanout *fanout, struct line *line)
{
    const struct question *questions = (const void *)fanout->questions.data;
    *line = (struct line){fanout, questions[fanout->asked++]};

    struct http_fetch_plan plan = {
        .url = &line->question.engine->url,
        .method = line->question.method,
        .path = line->question.path,
        .headers = buffer_slice(&fanout->headers),
        .reply_bytes_max = REPLY_BYTES_MAX,
        .discards_reply = fanout->plan.discards_replies,
        .timeout_s = fanout->deadline_s - loop_now_s(fanout->pool->loop),
    };
    if (strcmp(plan.method, "POST") == 0)
        plan.body = buffer_slice(&fanout->body);
    if (plan.timeout_s <= 0)
        return report(line, &(struct http_fetched){.failure = CALL_FAILURE_TIMEOUT,
                                                   .cause = "there was no time left to ask it"});

    line->fetch = http_fetch_start(fanout->pool, &plan, on_answer, line);
    return line->fetch || report(line, &(struct http_fetched){.failure = CALL_FAILURE_LOCAL,
                                                              .cause = "out of memory"});
}

static void advance(void *owner)
{
    struct fanout *fanout = owner;
    bool is_wanted = true;
    bool is_waiting = false;
    for (size_t i = 0; i < OPEN_QUESTIONS_MAX && is_wanted; i++) {
        struct line *line = &fanout->lines[i];
        while (is_wanted && !line->fetch && fanout->asked < question_count(fanout))
            is_wanted = ask_next(fanout, line);
        is_waiting |= line->fetch != NULL;
    }
    if (!is_wanted || !is_waiting)
        fanout->plan.finished(fanout->plan.owner);
}

struct fanout *fanout_create(struct http_pool *pool, const struct fanout_plan *plan)
{
    struct fanout *fanout = malloc(sizeof *fanout);
    if (!fanout)
        return NULL;
    *fanout = (struct fanout){
        .plan = *plan,
        .pool = pool,
        .start = alarm_create(pool->loop, advance, fanout),
        .deadline_s = loop_now_s(pool->loop) + plan->delay_s + plan->timeout_s,
    };
    buffer_append(&fanout->headers, plan->headers);
    buffer_append(&fanout->body, plan->body);

    if (!fanout->start || fanout->headers.failed || fanout->body.failed) {
        fanout_destroy(fanout);
        return NULL;
    }
    alarm_set(fanout->start, plan->delay_s);
    return fanout;
}

void fanout_destroy(struct fanout *fanout)
{
    if (!fanout)
        return;
    for (size_t i = 0; i < OPEN_QUESTIONS_MAX; i++)
        http_fetch_cancel(fanout->lines[i].fetch);

    const struct question *questions = (const void *)fanout->questions.data;
    for (size_t i = 0; i < question_count(fanout); i++)
        engine_release(questions[i].engine);

    alarm_destroy(fanout->start);
    buffer_free(&fanout->questions);
    buffer_free(&fanout->headers);
    buffer_free(&fanout->body);
    free(fanout);
}

bool fanout_ask(struct fanout *fanout, struct engine *engine, const char *method, const char *path)
{
    struct question question = {engine, method, path};
    BUFFER_PUSH(&fanout->questions, question);
    if (!fanout->questions.failed)
        engine_retain(engine);
    return !fanout->questions.failed;
}
