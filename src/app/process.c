#include "app/process.h"

#include "base/invariant.h"
#include "base/log.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/resource.h>

static const int signal_numbers[] = {SIGINT, SIGTERM, SIGHUP};

enum log_level process_log_level(const struct options *options)
{
    static const struct {
        const char *name;
        enum log_level level;
    } levels[] = {
        {"trace", LOG_DEBUG},     {"debug", LOG_DEBUG}, {"warn", LOG_WARNING},
        {"warning", LOG_WARNING}, {"error", LOG_ERROR}, {"critical", LOG_CRITICAL},
    };
    enum log_level level = LOG_INFO;
    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        if (strcmp(options->log_level, levels[i].name) == 0)
            level = levels[i].level;
    }
    return level;
}

void process_log_notices(const struct options *options, const struct options *earlier)
{
    for (struct slice rest = buffer_slice(&options->notices); rest.length > 0;) {
        struct slice notice = slice_cut(&rest, '\n');
        if (!earlier || !slice_find(buffer_slice(&earlier->notices), notice))
            log_warning("%.*s", SLICE_PRINT(notice));
    }
}

static void tune(void)
{
    /* Every open stream takes two descriptors. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }

    /* Otherwise each large body is fresh pages from the kernel, at a fault for every one. */
    mallopt(M_MMAP_THRESHOLD, 4 * MIB);
    mallopt(M_TRIM_THRESHOLD, 32 * MIB);

    signal(SIGPIPE, SIG_IGN);
}

static void end(struct task *task)
{
    struct process *process = CONTAINER_OF(task, struct process, ending);
    process->stop(process);
    log_file_stop(&process->log_file);
    for (size_t i = 0; i < COUNT_OF(process->signals); i++) {
        uv_close((uv_handle_t *)&process->signals[i], NULL);
        signal(signal_numbers[i], SIG_IGN); /* One that came now would spoil the exit status. */
    }
    loop_finish(&process->loop);
}

void process_exit(struct process *process, const struct problem *problem)
{
    if (process->is_ending)
        return;
    if (problem) {
        log_write(LOG_CRITICAL, "%s", problem->message);
        process->status = EXIT_FAILURE;
    }
    process->is_ending = true;
    loop_post(&process->loop, &process->ending);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct process *process = handle->data;
    void (*drain)(struct process *) = process->drain;
    if (process->is_ending)
        return;

    if (number == SIGHUP && process->reload) {
        process->reload(process);
    } else if (number == SIGTERM && drain) {
        log_info("draining on SIGTERM");
        process->drain = NULL;
        drain(process);
    } else {
        log_info("stopping on SIG%s", sigabbrev_np(number));
        process_exit(process, NULL);
    }
}

void process_handle_signals(struct process *process, void (*drain)(struct process *process),
                            void (*reload)(struct process *process))
{
    process->drain = drain;
    process->reload = reload;
}

bool process_init(struct process *process, const struct options *options,
                  void (*stop)(struct process *process))
{
    tune();
    log_start(process_log_level(options),
              strcmp(options->log_format, "json") == 0 ? LOG_JSON : LOG_TEXT);
    *process = (struct process){.ending.run = end, .stop = stop};
    INVARIANT(loop_init(&process->loop));
    for (size_t i = 0; i < COUNT_OF(signal_numbers); i++) {
        uv_signal_init(&process->loop.uv, &process->signals[i]);
        process->signals[i].data = process;
        uv_signal_start(&process->signals[i], on_signal, signal_numbers[i]);
    }

    struct problem problem;
    if (options->log_folder &&
        !log_file_start(&process->log_file, &process->loop, options->log_folder, &problem)) {
        process_exit(process, &problem);
        return false;
    }
    process_log_notices(options, NULL);
    return true;
}

int process_run(struct process *process)
{
    loop_run(&process->loop);
    log_stop();
    return process->status;
}
