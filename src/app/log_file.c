#include "app/log_file.h"

#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    DAY_S = 86400,
    REOPEN_INTERVAL_S = 60
};

static int open_today(const char *folder, struct problem *problem)
{
    time_t now = time(NULL);
    struct tm parts;
    char date[16];
    char path[PATH_MAX + 1];
    strftime(date, sizeof date, "%F", gmtime_r(&now, &parts));
    snprintf(path, sizeof path, "%s/vllm-router.%s", folder, date);

    /* Whichever of these fails for a good reason makes the opening fail too. */
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }
    int descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (descriptor < 0)
        problem_set(problem, "--log-dir: cannot write %s: %s", path, strerror(errno));
    return descriptor;
}

/* Not only at midnight, so that a file that has been moved or deleted is made again. */
static void rest(struct log_file *file)
{
    alarm_set(file->alarm, (double)MIN(DAY_S - time(NULL) % DAY_S, REOPEN_INTERVAL_S));
}

static void reopen(void *owner)
{
    struct log_file *file = owner;
    struct problem problem;
    int descriptor = open_today(file->folder, &problem);
    if (descriptor >= 0) {
        dup3(descriptor, file->descriptor, O_CLOEXEC);
        close(descriptor);
    } else {
        log_warning("%s", problem.message);
    }
    rest(file);
}

bool log_file_start(struct log_file *file, struct loop *loop, const char *folder,
                    struct problem *problem)
{
    if (folder[0] == '\0')
        return problem_set(problem, "--log-dir is empty");
    file->folder = folder;
    file->descriptor = open_today(folder, problem);
    if (file->descriptor < 0)
        return false;

    file->alarm = alarm_create(loop, reopen, file);
    if (!file->alarm || !log_copy_to(file->descriptor))
        return problem_set(problem, "out of memory");
    rest(file);
    return true;
}

void log_file_stop(struct log_file *file)
{
    alarm_destroy(file->alarm);
}
