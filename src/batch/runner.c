#include "batch/runner.h"

#include "base/invariant.h"
#include "base/log.h"
#include "proxy/request.h"

/* A result is on the disk after this time and one write. */
static const double tick_s = 0.1;
static const double paused_round_s = 0.5;
static const double idle_round_s = 60;

enum {
    /* For each job. Another line starts as soon as one is sent, so a few keep the engines busy. */
    UNSENT_MAX = 4,
    UNHELD_MAX = 32,
    READY_MAX = 256,
};

/* The memory for all lines: a base, and for each engine about the text that its cache can hold. */
#define BASE_BYTES (8 * MIB)
#define ENGINE_BYTES (4 * MIB)

/* A twelfth of the largest file, so even that job needs only a few dozen rounds of replies. */
#define JOB_BYTES_MAX (16 * MIB)
#define LINE_OVERHEAD_BYTES (4 * KIB)
#define READ_BYTES_MAX MIB

static void advance_soon(struct runner *runner)
{
    loop_defer(runner->proxy->loop, &runner->advance);
}

void runner_note_sent(struct line *line)
{
    line->active->unsent_count -= !line->is_sent;
    line->is_sent = true;
    advance_soon(line->active->runner);
}

void runner_take_result(struct line *line)
{
    struct active_job *job = line->active;
    struct runner *runner = job->runner;
    runner_note_sent(line);
    job->started_count--;
    job->bytes -= line->charged_bytes;
    buffer_free(&line->body);

    runner->result_bytes += LINE_OVERHEAD_BYTES + line->reply.capacity;
    list_remove(&line->link);
    list_append(&runner->results, &line->link);
}

static struct active_job *find_job(const struct runner *runner, int64_t number)
{
    LIST_EACH (link, &runner->jobs) {
        struct active_job *job = CONTAINER_OF(link, struct active_job, link);
        if (job->terms.number == number)
            return job;
    }
    return NULL;
}

static void drop_job(struct active_job *job)
{
    LIST_EACH (link, &job->started)
        request_client_left(CONTAINER_OF(link, struct line, link)->request);
    lines_destroy(&job->started);
    lines_destroy(&job->ready);
    job->runner->job_count--;
    list_remove(&job->link);
    job_key_free(&job->key);
    job_terms_free(&job->terms);
    free(job);
}

/* Without memory for the job, the next round tries again. */
static void add_job(struct runner *runner, struct job_terms *terms)
{
    struct active_job *job = malloc(sizeof *job);
    if (!job)
        return;
    *job = (struct active_job){.runner = runner, .terms = *terms, .has_more_lines = true};
    *terms = (struct job_terms){0};
    list_init(&job->ready);
    list_init(&job->started);
    list_append(&runner->jobs, &job->link);
    runner->job_count++;
}

static void follow_jobs(struct runner *runner, struct round *round)
{
    LIST_EACH (link, &runner->jobs) {
        struct active_job *job = CONTAINER_OF(link, struct active_job, link);
        bool is_listed = false;
        for (size_t i = 0; i < round->job_count; i++)
            is_listed |= round->jobs[i].number == job->terms.number;
        if (!is_listed)
            drop_job(job);
    }
    for (size_t i = 0; i < round->job_count; i++) {
        if (!find_job(runner, round->jobs[i].number))
            add_job(runner, &round->jobs[i]);
    }
}

static void take_lines(struct runner *runner, struct round *round)
{
    for (size_t i = 0; i < round->query_count; i++)
        find_job(runner, round->queries[i].job)->has_more_lines = round->has_more_lines[i];

    LIST_EACH (link, &round->lines) {
        struct line *line = CONTAINER_OF(link, struct line, link);
        struct active_job *job = line->active = find_job(runner, line->job);
        INVARIANT(job); /* Jobs are dropped only after their round's lines have been taken. */
        line->charged_bytes = LINE_OVERHEAD_BYTES + line->body.capacity;
        job->bytes += line->charged_bytes;
        job->last_position = line->position;
        job->ready_count++;
        list_remove(link);
        list_append(&job->ready, link);
    }
}

static void note_pause(struct runner *runner, const struct round *round)
{
    if (round_has_pause(round) && !runner->has_logged_pause)
        log_warning("batch jobs are paused: %s", round->pause.message);
    else if (!round_has_pause(round) && runner->has_logged_pause)
        log_info("batch jobs go on");
    runner->has_logged_pause = round_has_pause(round);
    runner->is_paused = round->is_paused;
}

static void end_round(struct task *task)
{
    struct runner *runner = CONTAINER_OF(task, struct runner, trip.task);
    struct round *round = &runner->round;
    runner->is_round_away = false;
    if (!runner->is_stopped) {
        take_lines(runner, round);
        if (round->knows_jobs)
            follow_jobs(runner, round);
        note_pause(runner, round);
        advance_soon(runner);
    }

    while (round->job_count > 0)
        job_terms_free(&round->jobs[--round->job_count]);
    if (list_is_empty(&round->results))
        runner->away_bytes = 0;
    pthread_mutex_lock(&runner->progress_lock);
    SWAP(runner->progress, round->progress);
    pthread_mutex_unlock(&runner->progress_lock);
}

static void work_round(struct disk_task *task)
{
    struct runner *runner = CONTAINER_OF(task, struct runner, trip);
    round_work(&runner->round, runner->store);
}

static void hand_over_results(struct runner *runner)
{
    LIST_EACH (link, &runner->results) {
        list_remove(link);
        list_append(&runner->round.results, link);
    }
    runner->away_bytes += runner->result_bytes;
    runner->result_bytes = 0;
}

/* Jobs get equal parts, so that one whose model is down cannot take the memory of the others. */
static size_t job_bytes_max(const struct runner *runner)
{
    struct fleet_view *view = fleet_view(runner->proxy->router->fleet);
    size_t bytes = BASE_BYTES + (view ? view->everyone.count : 0) * ENGINE_BYTES;
    fleet_view_release(view);
    bytes = MIN(bytes, MAX(runner->job_count, 1) * JOB_BYTES_MAX);
    bytes -= MIN(bytes, runner->result_bytes + runner->away_bytes);
    return bytes / MAX(runner->job_count, 1);
}

static void plan_queries(struct runner *runner)
{
    struct round *round = &runner->round;
    size_t bytes_max = job_bytes_max(runner);
    round->query_count = 0;
    LIST_EACH (link, &runner->jobs) {
        const struct active_job *job = CONTAINER_OF(link, struct active_job, link);
        if (!job->has_more_lines || job->ready_count > READY_MAX / 2 || job->bytes >= bytes_max)
            continue;
        size_t room = MIN(bytes_max - job->bytes, READ_BYTES_MAX);
        round->queries[round->query_count++] = (struct line_query){
            .job = job->terms.number,
            .after_position = job->last_position,
            .count_max = MIN(READY_MAX - job->ready_count, room / LINE_OVERHEAD_BYTES + 1),
            .bytes_max = room,
        };
    }
}

static void consider_round(struct runner *runner, bool is_due)
{
    if (runner->is_round_away)
        return;
    plan_queries(runner);
    bool wants_lines = runner->round.query_count > 0 && !runner->is_paused;
    if (!is_due && !wants_lines && !runner->round.has_more_work)
        return;

    hand_over_results(runner);
    runner->has_news = false;
    runner->last_round_s = loop_now_s(runner->proxy->loop);
    runner->is_round_away = disk_submit(runner->disk, &runner->trip);
}

/* Half of each of the router's own limits is kept for requests that somebody waits for. */
static bool has_spare_room(const struct runner *runner)
{
    const struct router *router = runner->proxy->router;
    return !runner->is_paused && !router->draining &&
           2 * router->scheduler.slots.used < router->scheduler.slots.limit &&
           2 * router->body_budget.used < router->body_budget.limit;
}

static bool start_line(struct active_job *job)
{
    if (job->ready_count == 0 || job->unsent_count >= UNSENT_MAX ||
        (job->is_unheld && job->started_count >= UNHELD_MAX) ||
        loop_now_s(job->runner->proxy->loop) < job->resume_s)
        return false;
    enum key_verdict verdict = job_key_check(&job->key, &job->terms, job->runner->proxy);
    if (verdict == KEY_UNKNOWN)
        return false;

    struct line *line = CONTAINER_OF(job->ready.next, struct line, link);
    list_remove(&line->link);
    list_append(&job->started, &line->link);
    job->ready_count--;
    job->started_count++;
    job->unsent_count++;
    line_start(line, verdict == KEY_REFUSED);
    return true;
}

/* A job that starts a line goes to the back, so that jobs take turns however scarce the room is. */
static void start_lines(struct runner *runner)
{
    for (size_t refusals = 0; refusals < runner->job_count && has_spare_room(runner);) {
        struct list *first = runner->jobs.next;
        list_remove(first);
        list_append(&runner->jobs, first);
        refusals = start_line(CONTAINER_OF(first, struct active_job, link)) ? 0 : refusals + 1;
    }
}

static void advance(struct task *task)
{
    struct runner *runner = CONTAINER_OF(task, struct runner, advance);
    start_lines(runner);
    consider_round(runner, false);
}

static void on_tick(void *owner)
{
    struct runner *runner = owner;
    LIST_EACH (link, &runner->jobs)
        CONTAINER_OF(link, struct active_job, link)->has_more_lines = true;

    bool is_idle = runner->job_count == 0 && !runner->has_news && runner->result_bytes == 0;
    double interval_s = is_idle ? idle_round_s : 0;
    double since_s = loop_now_s(runner->proxy->loop) - runner->last_round_s;
    start_lines(runner);
    consider_round(runner, since_s >= (runner->is_paused ? paused_round_s : interval_s));
    alarm_set(runner->tick, tick_s);
}

void runner_init(struct runner *runner)
{
    list_init(&runner->jobs);
    list_init(&runner->results);
    list_init(&runner->round.results);
    list_init(&runner->round.lines);
    list_init(&runner->advance.link);
    share_init(&runner->share, 1);
    pthread_mutex_init(&runner->progress_lock, NULL);
    runner->advance.run = advance;
}

bool runner_start(void *context)
{
    struct runner *runner = context;
    runner->trip = (struct disk_task){{.run = end_round}, work_round, runner->proxy->loop};
    runner->has_news = true;
    runner->tick = alarm_create(runner->proxy->loop, on_tick, runner);
    if (runner->tick)
        alarm_set(runner->tick, 0);
    return runner->tick;
}

bool runner_stop(void *context)
{
    struct runner *runner = context;
    runner->is_stopped = true;
    LIST_EACH (link, &runner->jobs)
        drop_job(CONTAINER_OF(link, struct active_job, link));
    list_remove(&runner->advance.link);
    alarm_destroy(runner->tick);
    return true;
}

void runner_free(struct runner *runner)
{
    struct round *round = &runner->round;
    hand_over_results(runner);
    lines_save(runner->store, &round->results);
    store_settle(runner->store);

    lines_destroy(&round->results);
    lines_destroy(&round->lines);
    input_file_free(&round->upkeep.input);
    buffer_free(&round->progress);
    buffer_free(&runner->progress);
}
