#include "metrics/host.h"

#include "base/clock.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <uv.h>

/* Over less than this, the kernel's ticks are too coarse to give a share. */
static const double cpu_span_s_min = 1;

static double percent(double part, double whole)
{
    return whole > 0 ? 100 * MIN(MAX(part / whole, 0), 1) : 0;
}

/* What follows `name` among the first lines of a file in /proc, or absent. */
static struct slice read_field(const char *path, const char *name, char *storage, size_t capacity)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return NO_SLICE;
    struct slice rest = {storage, fread(storage, 1, capacity, file)};
    fclose(file);

    while (rest.length > 0) {
        struct slice line = slice_cut(&rest, '\n');
        if (slice_skip(&line, name))
            return slice_trim(line);
    }
    return NO_SLICE;
}

static double take_number(struct slice *rest)
{
    double number;
    return slice_to_double(slice_cut(rest, ' '), &number) ? number : 0;
}

/* Since the last reading, and at first since the machine started. */
static double cpu_percent(void)
{
    enum {
        IDLE = 3,
        WAITING_FOR_IO,
        STATE_COUNT = 8 /* Later columns repeat parts of these. */
    };
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct {
        double read_s, busy, total, share;
    } last;

    char storage[256];
    struct slice columns = read_field("/proc/stat", "cpu ", storage, sizeof storage);
    double busy = 0;
    double total = 0;
    for (int state = 0; state < STATE_COUNT; state++) {
        double ticks = take_number(&columns);
        total += ticks;
        busy += state == IDLE || state == WAITING_FOR_IO ? 0 : ticks;
    }

    pthread_mutex_lock(&lock);
    double now_s = clock_now_s();
    if (now_s >= last.read_s + cpu_span_s_min) {
        last.share = percent(busy - last.busy, total - last.total);
        last.read_s = now_s;
        last.busy = busy;
        last.total = total;
    }
    double share = last.share;
    pthread_mutex_unlock(&lock);
    return share;
}

static double memory_percent(void)
{
    char storage[256];
    struct slice kib = read_field("/proc/meminfo", "MemAvailable:", storage, sizeof storage);
    double total_bytes = (double)uv_get_total_memory();
    return percent(total_bytes - take_number(&kib) * 1024, total_bytes);
}

/* As df reckons it: blocks kept back for root are neither used nor free. */
static double disk_percent(void)
{
    struct statvfs disk;
    if (statvfs("/", &disk) != 0)
        return 0;
    double used = (double)(disk.f_blocks - disk.f_bfree);
    return percent(used, used + (double)disk.f_bavail);
}

void host_read(struct readings *readings)
{
    readings_add(readings, METRIC_HOST_CPU, NO_LABELS, cpu_percent());
    readings_add(readings, METRIC_HOST_MEMORY, NO_LABELS, memory_percent());
    readings_add(readings, METRIC_HOST_DISK, NO_LABELS, disk_percent());

    size_t resident_bytes = 0;
    uv_resident_set_memory(&resident_bytes);
    readings_add(readings, METRIC_PROCESS_MEMORY, NO_LABELS, (double)resident_bytes);
    readings_add(readings, METRIC_PROCESS_CPU, NO_LABELS, clock_read_s(CLOCK_PROCESS_CPUTIME_ID));
}
