#include "base/system.h"

#include "base/slice.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <sys/resource.h>
#include <uv.h>

/* The number in the file's given word, or 0 if there is none, as when it says "max". */
static double read_number(const char *path, size_t word)
{
    char line[64] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    struct slice rest = slice_of(fgets(line, sizeof line, file));
    fclose(file);

    while (word-- > 0)
        slice_cut(&rest, ' ');
    double number;
    return slice_to_double(slice_trim(slice_cut(&rest, ' ')), &number) ? number : 0;
}

size_t system_cpu_count(void)
{
    cpu_set_t allowed;
    double count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;

    double quota = read_number("/sys/fs/cgroup/cpu.max", 0);
    double period = read_number("/sys/fs/cgroup/cpu.max", 1);
    if (period <= 0) {
        quota = read_number("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", 0);
        period = read_number("/sys/fs/cgroup/cpu/cpu.cfs_period_us", 0);
    }
    if (quota > 0 && period > 0)
        count = MIN(count, ceil(quota / period));
    return (size_t)count;
}

/* Reads each level down to the group. A container may see only the top, which is then its own. */
static double least_limit(const char *mount, const char *controller, struct slice group,
                          const char *file)
{
    double least = INFINITY;
    for (size_t length = 0; length <= group.length; length++) {
        if (length < group.length && group.data[length] != '/')
            continue;
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%s%.*s/%s", mount, controller,
                 SLICE_PRINT(slice_first(group, length)), file);
        double limit = read_number(path, 0);
        if (limit > 0)
            least = MIN(least, limit);
    }
    return least;
}

/* libuv reads the second version of control groups only from 1.45 on, and never a group's parents.
 */
double cgroup_memory_bytes(const char *membership, const char *mount)
{
    double least = INFINITY;
    FILE *file = fopen(membership, "re");
    if (!file)
        return least;

    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        struct slice group = slice_trim(slice_of(line));
        slice_cut(&group, ':');
        struct slice controller = slice_cut(&group, ':');
        if (group.data && controller.length == 0)
            least = fmin(least, least_limit(mount, "", group, "memory.max"));
        else if (group.data && slice_is(controller, "memory"))
            least = fmin(least, least_limit(mount, "/memory", group, "memory.limit_in_bytes"));
    }
    fclose(file);
    return least;
}

static size_t memory_bytes;

static void read_memory_bytes(void)
{
    struct rlimit data;
    getrlimit(RLIMIT_DATA, &data);
    double least = fmin((double)uv_get_total_memory(), (double)data.rlim_cur);
    memory_bytes = (size_t)fmin(least, cgroup_memory_bytes("/proc/self/cgroup", "/sys/fs/cgroup"));
}

size_t system_memory_bytes(void)
{
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, read_memory_bytes);
    return memory_bytes;
}
