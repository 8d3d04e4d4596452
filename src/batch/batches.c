#include "batch/batches.h"

#include "batch/call.h"

bool batches_open(const struct options *options, struct batches **opened, struct problem *problem)
{
    if (!options->batches)
        return true;
    struct batches *batches = *opened = calloc(1, sizeof *batches);
    if (!batches)
        return problem_set(problem, "out of memory");

    batches->runner.store = &batches->store;
    batches->runner.disk = &batches->disk;
    runner_init(&batches->runner);
    return store_open(&batches->store, options->file_storage_path, options->file_storage_bytes_max,
                      problem) &&
           (disk_start(&batches->disk) || problem_set(problem, "cannot start a thread"));
}

bool batches_start(struct batches *batches, struct proxy *proxy, struct problem *problem)
{
    if (!batches)
        return true;
    batches->runner.proxy = proxy;
    return loop_call(proxy->loop, runner_start, &batches->runner) ||
           problem_set(problem, "out of memory");
}

void batches_stop(struct batches *batches)
{
    if (!batches)
        return;
    if (batches->runner.proxy)
        loop_call(batches->runner.proxy->loop, runner_stop, &batches->runner);
    disk_stop(&batches->disk);
}

void batches_free(struct batches *batches)
{
    if (!batches)
        return;
    runner_free(&batches->runner);
    store_close(&batches->store);
    free(batches);
}

void batches_write_progress(struct batches *batches, struct buffer *out)
{
    if (!batches) {
        buffer_append_text(out, "null");
        return;
    }
    struct runner *runner = &batches->runner;
    pthread_mutex_lock(&runner->progress_lock);
    bool is_known = runner->progress.length > 0 && !runner->progress.failed;
    buffer_append(out, is_known ? buffer_slice(&runner->progress) : SLICE("null"));
    pthread_mutex_unlock(&runner->progress_lock);
}
