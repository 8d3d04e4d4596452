#include "app/demo_chats.h"

#include "api/usage.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/random.h"
#include "http/call.h"
#include "sim/completion.h"
#include "sim/tokenizer.h"

#include <stdlib.h>

/*
 * Starts and pauses are random, so that turns reach the router in no order that could work for or
 * against a rotation.
 */
const struct demo_script demo_people = {
    .chats = 16,
    .turns = 5,
    .system_prompts = 3,
    .system_tokens = {1000, 2000},
    .opening_tokens = {500, 1500},
    .follow_up_tokens = {100, 500},
    .reply_tokens = {8, 24},
    .start_s = {0, 1.2},
    .think_s = {0.1, 0.6},
};

/* Once the scores are in, people think this much longer, and the load is light. */
static const double leisure = 10;

struct chat {
    struct demo_chats *all;
    struct random random;
    struct alarm *thinking;
    struct buffer messages; /* The items of a JSON array. */
    size_t turns_taken;

    /* The turn under way. */
    struct http_call *call;
    struct buffer request;
    struct slice body;
    struct buffer reply;
    int status;
    double sent_s;
    double first_token_s;
};

struct demo_chats {
    struct url url;
    struct http_pool pool;
    struct demo_script script;
    demo_chats_done *done; /* NULL once called. */
    void *owner;
    bool is_endless;

    uint64_t prompt_tokens;
    uint64_t cached_tokens;
    double began_s;
    double *first_token_s; /* One for each turn of the script. */
    size_t answered;

    struct chat chats[];
};

static double draw(struct random *random, struct demo_range range)
{
    return range.least + (range.most - range.least) * random_fraction(random);
}

static void begin_message(struct buffer *messages, const char *role)
{
    buffer_printf(messages, "%s{\"role\":\"%s\",\"content\":\"", messages->length ? "," : "", role);
}

static void add_made_up_message(struct buffer *messages, const char *role, struct random *random,
                                struct demo_range tokens)
{
    static const char *const words[] = {
        "the ",   "river ", "map ",    "shows ", "a ",     "winter ", "road ", "past ",
        "every ", "old ",   "bridge ", "and ",   "small ", "town ",   "near ", "here. ",
    };

    begin_message(messages, role);
    size_t end = messages->length + (size_t)draw(random, tokens) * SIM_TOKEN_BYTES;
    while (messages->length < end && !messages->failed)
        buffer_append_text(messages, words[random_next(random) % COUNT_OF(words)]);
    buffer_append_text(messages, "\"}");
}

static void add_streamed_message(struct buffer *messages, struct slice events)
{
    begin_message(messages, "assistant");
    while (events.data) {
        struct slice line = slice_cut(&events, '\n');
        struct json event;
        if (!slice_skip(&line, "data: ") || json_parse(line, &event, NULL) != JSON_OK)
            continue;

        struct json choice;
        struct json_cursor choices = json_items(json_get(event, "choices"));
        if (json_next_item(&choices, &choice))
            buffer_append(messages,
                          json_raw_string(json_get(json_get(choice, "delta"), "content")));
    }
    buffer_append_text(messages, "\"}");
}

static void open_chat(struct chat *chat)
{
    struct random shared = {random_next(&chat->random) % chat->all->script.system_prompts};
    buffer_clear(&chat->messages);
    add_made_up_message(&chat->messages, "system", &shared, chat->all->script.system_tokens);
    chat->turns_taken = 0;
}

/* A failure is no matter now: someone may be draining engines to see what happens. */
static void chat_on(struct chat *chat, bool succeeded)
{
    if (succeeded && ++chat->turns_taken < chat->all->script.turns)
        add_streamed_message(&chat->messages, buffer_slice(&chat->reply));
    else
        open_chat(chat);
    alarm_set(chat->thinking, leisure * draw(&chat->random, chat->all->script.think_s));
}

static void finish(struct demo_chats *all, const struct problem *problem)
{
    demo_chats_done *done = all->done;
    all->done = NULL;
    if (done)
        done(all->owner, problem);
}

static void fail(struct chat *chat, struct slice cause)
{
    if (chat->all->is_endless) {
        chat_on(chat, false);
        return;
    }
    struct problem problem;
    problem_set(&problem, "a request of the demo failed: %.*s", SLICE_PRINT(cause));
    finish(chat->all, &problem);
}

static void end_turn(struct chat *chat)
{
    struct demo_chats *all = chat->all;
    struct slice reply = buffer_slice(&chat->reply);
    struct usage_reader reader = {0};
    usage_read(&reader, reply);
    struct usage usage = reader.usage;
    usage_reader_free(&reader);

    /* Usage comes last, so a stream that broke has none. */
    if (chat->status != 200 || !usage.cached_reported) {
        fail(chat, chat->status == 200 ? SLICE("its stream was cut short") : reply);
        return;
    }

    if (all->is_endless) {
        chat_on(chat, true);
        return;
    }

    all->prompt_tokens += usage.prompt_tokens;
    all->cached_tokens += usage.cached_tokens;
    all->first_token_s[all->answered++] = chat->first_token_s;
    add_streamed_message(&chat->messages, reply);

    if (++chat->turns_taken < chat->all->script.turns)
        alarm_set(chat->thinking, draw(&chat->random, chat->all->script.think_s));
    else if (all->answered == all->script.chats * all->script.turns)
        finish(all, NULL);
}

static void on_received(void *owner, const struct http_head *head, struct slice body, bool last)
{
    struct chat *chat = owner;
    if (head)
        chat->status = head->status;
    if (chat->reply.length == 0)
        chat->first_token_s = clock_now_s() - chat->sent_s;
    buffer_append(&chat->reply, body);

    if (last) {
        chat->call = NULL;
        end_turn(chat);
    }
}

static void on_failed(void *owner, enum call_failure failure, const char *cause)
{
    (void)failure;
    struct chat *chat = owner;
    chat->call = NULL;
    fail(chat, slice_of(cause));
}

static void write_request(struct chat *chat)
{
    add_made_up_message(&chat->messages, "user", &chat->random,
                        chat->turns_taken == 0 ? chat->all->script.opening_tokens
                                               : chat->all->script.follow_up_tokens);
    buffer_clear(&chat->request);
    buffer_printf(&chat->request,
                  "{\"model\":\"" SIM_MODEL "\",\"messages\":[%.*s],\"max_tokens\":%d,"
                  "\"stream\":true,\"stream_options\":{\"include_usage\":true}}",
                  SLICE_PRINT(chat->messages),
                  (int)draw(&chat->random, chat->all->script.reply_tokens));
    chat->body = buffer_slice(&chat->request);
}

static void begin_turn(void *owner)
{
    static const struct http_call_events events = {on_received, on_failed};

    struct chat *chat = owner;
    write_request(chat);
    struct http_call_plan plan = {
        .url = &chat->all->url,
        .body = &chat->body,
        .body_parts = 1,
        .timeouts = {.connect_s = 5, .total_s = 30},
    };
    http_begin_request(&plan.head, SLICE("POST"), plan.url, SLICE("/v1/chat/completions"));
    http_write_header(&plan.head, "content-type", SLICE("application/json"));
    http_write_number_header(&plan.head, "content-length", chat->body.length);
    buffer_append_text(&plan.head, "\r\n");

    buffer_clear(&chat->reply);
    chat->sent_s = clock_now_s();
    chat->call = http_call_start(&chat->all->pool, &plan, &events, chat);
    if (!chat->call)
        fail(chat, SLICE("out of memory"));
}

static bool begin_chats(struct demo_chats *all, struct loop *loop, struct problem *problem)
{
    all->first_token_s = calloc(all->script.chats * all->script.turns, sizeof(double));
    if (!all->first_token_s)
        return problem_set(problem, "out of memory");

    struct random seeds = {0};
    for (size_t i = 0; i < all->script.chats; i++) {
        /* Each has its own generator, so that the order of replies changes no script. */
        struct chat *chat = &all->chats[i];
        *chat = (struct chat){all, {random_next(&seeds)}, alarm_create(loop, begin_turn, chat)};
        if (!chat->thinking)
            return problem_set(problem, "out of memory");

        open_chat(chat);
        alarm_set(chat->thinking, draw(&chat->random, chat->all->script.start_s));
    }
    return true;
}

struct demo_chats *demo_chats_start(struct loop *loop, const char *url,
                                    const struct demo_script *script, demo_chats_done *done,
                                    void *owner, struct problem *problem)
{
    struct demo_chats *chats = calloc(1, sizeof *chats + script->chats * sizeof(struct chat));
    if (!chats) {
        problem_set(problem, "out of memory");
        return NULL;
    }
    chats->script = *script;
    chats->began_s = clock_now_s();
    chats->done = done;
    chats->owner = owner;
    http_pool_init(&chats->pool, loop, 2 * script->think_s.most);

    if (!url_parse(slice_of(url), &chats->url, problem) || !begin_chats(chats, loop, problem)) {
        demo_chats_stop(chats);
        return NULL;
    }
    return chats;
}

struct demo_score demo_chats_score(struct demo_chats *chats)
{
    return (struct demo_score){
        .hit_rate = (double)chats->cached_tokens / (double)chats->prompt_tokens,
        .turns_per_s = (double)chats->answered / (clock_now_s() - chats->began_s),
        .first_token_s = spread_of(chats->first_token_s, chats->answered),
    };
}

void demo_chats_continue(struct demo_chats *chats)
{
    chats->is_endless = true;
    for (size_t i = 0; i < chats->script.chats; i++)
        chat_on(&chats->chats[i], false);
}

void demo_chats_stop(struct demo_chats *chats)
{
    if (!chats)
        return;
    for (size_t i = 0; i < chats->script.chats; i++) {
        struct chat *chat = &chats->chats[i];
        http_call_cancel(chat->call);
        alarm_destroy(chat->thinking);
        buffer_free(&chat->messages);
        buffer_free(&chat->request);
        buffer_free(&chat->reply);
    }
    http_pool_empty(&chats->pool);
    free(chats->first_token_s);
    free(chats);
}
