#include "proxy/canvass.h"

#include <stdlib.h>

#define REPLY_BYTES_MAX (4 * MIB)

enum {
    OPEN_QUESTIONS_MAX = 32
};

struct question {
    struct engine *engine; /* Held until the canvass is destroyed. */
    const char *method;
    const char *path;
};

struct line {
    struct canvass *canvass;
    struct question question;
    struct http_fetch *fetch; /* NULL while the line is free. */
};

struct canvass {
    struct canvass_plan plan;
    struct http_pool *pool;
    struct alarm *start;
    double deadline_s;
    struct buffer headers;
    struct buffer body;

    struct buffer questions;
    size_t asked;
    struct line lines[OPEN_QUESTIONS_MAX];
};

static size_t question_count(const struct canvass *canvass)
{
    return canvass->questions.length / sizeof(struct question);
}

static bool report(const struct line *line, const struct http_fetched *answer)
{
    const struct canvass_plan *plan = &line->canvass->plan;
    return plan->heard(plan->owner, line->question.engine, line->question.path, answer);
}

static void advance(void *owner);

static void on_answer(void *owner, const struct http_fetched *answer)
{
    struct line *line = owner;
    struct canvass *canvass = line->canvass;
    line->fetch = NULL;
    if (report(line, answer))
        advance(canvass);
    else
        canvass->plan.finished(canvass->plan.owner);
}

/* False means that the owner has heard enough. */
static bool ask_next(struct canvass *canvass, struct line *line)
{
    const struct question *questions = (const void *)canvass->questions.data;
    *line = (struct line){canvass, questions[canvass->asked++]};

    struct http_fetch_plan plan = {
        .url = &line->question.engine->url,
        .method = line->question.method,
        .path = line->question.path,
        .headers = buffer_slice(&canvass->headers),
        .reply_bytes_max = REPLY_BYTES_MAX,
        .discards_reply = canvass->plan.discards_replies,
        .timeout_s = canvass->deadline_s - loop_now_s(canvass->pool->loop),
    };
    if (strcmp(plan.method, "POST") == 0)
        plan.body = buffer_slice(&canvass->body);
    if (plan.timeout_s <= 0)
        return report(line, &(struct http_fetched){.failure = HTTP_FAILURE_TIMEOUT,
                                                   .cause = "there was no time left to ask it"});

    line->fetch = http_fetch_start(canvass->pool, &plan, on_answer, line);
    return line->fetch || report(line, &(struct http_fetched){.failure = HTTP_FAILURE_LOCAL,
                                                              .cause = "out of memory"});
}

static void advance(void *owner)
{
    struct canvass *canvass = owner;
    bool is_wanted = true;
    bool is_waiting = false;
    for (size_t i = 0; i < OPEN_QUESTIONS_MAX && is_wanted; i++) {
        struct line *line = &canvass->lines[i];
        while (is_wanted && !line->fetch && canvass->asked < question_count(canvass))
            is_wanted = ask_next(canvass, line);
        is_waiting |= line->fetch != NULL;
    }
    if (!is_wanted || !is_waiting)
        canvass->plan.finished(canvass->plan.owner);
}

struct canvass *canvass_create(struct http_pool *pool, const struct canvass_plan *plan)
{
    struct canvass *canvass = malloc(sizeof *canvass);
    if (!canvass)
        return NULL;
    *canvass = (struct canvass){
        .plan = *plan,
        .pool = pool,
        .start = alarm_create(pool->loop, advance, canvass),
        .deadline_s = loop_now_s(pool->loop) + plan->timeout_s,
    };
    buffer_append(&canvass->headers, plan->headers);
    buffer_append(&canvass->body, plan->body);

    if (!canvass->start || canvass->headers.failed || canvass->body.failed) {
        canvass_destroy(canvass);
        return NULL;
    }
    alarm_set(canvass->start, 0);
    return canvass;
}

void canvass_destroy(struct canvass *canvass)
{
    if (!canvass)
        return;
    for (size_t i = 0; i < OPEN_QUESTIONS_MAX; i++)
        http_fetch_cancel(canvass->lines[i].fetch);

    const struct question *questions = (const void *)canvass->questions.data;
    for (size_t i = 0; i < question_count(canvass); i++)
        engine_release(questions[i].engine);

    alarm_destroy(canvass->start);
    buffer_free(&canvass->questions);
    buffer_free(&canvass->headers);
    buffer_free(&canvass->body);
    free(canvass);
}

bool canvass_ask(struct canvass *canvass, struct engine *engine, const char *method,
                 const char *path)
{
    struct question question = {engine, method, path};
    BUFFER_PUSH(&canvass->questions, question);
    if (!canvass->questions.failed)
        engine_retain(engine);
    return !canvass->questions.failed;
}
