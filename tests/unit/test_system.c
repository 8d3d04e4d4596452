/* The memory limit of a control group, read from files that are laid out as the kernel's are. */
#include "unit.h"

#include "base/system.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

struct file {
    const char *path;
    const char *text;
};

static void write_file(struct file file)
{
    char path[256];
    snprintf(path, sizeof path, "%s", file.path);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *stream = fopen(path, "we");
    assert_non_null(stream);
    fputs(file.text, stream);
    fclose(stream);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

/* `files` ends with one that has no path. */
static double limit_with(const char *membership, const struct file *files)
{
    char folder[] = "/tmp/kvroute-cgroup-XXXXXX";
    assert_non_null(mkdtemp(folder));
    assert_int_equal(chdir(folder), 0);
    write_file((struct file){"membership", membership});
    for (; files->path; files++)
        write_file(*files);

    double limit = cgroup_memory_bytes("membership", ".");
    assert_int_equal(chdir("/"), 0);
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return limit;
}

TEST(a_container_sees_its_own_group_at_the_top)
{
    assert_true(limit_with("0::/\n", (struct file[]){{"memory.max", "1048576000\n"}, {0}}) ==
                1048576000);
    assert_true(limit_with("5:cpu,cpuacct:/pods/a\n4:memory:/pods/a\n0::/\n",
                           (struct file[]){{"memory/memory.limit_in_bytes", "4096\n"}, {0}}) ==
                4096);
}

TEST(a_service_has_the_least_limit_of_its_group_and_those_above)
{
    const struct file files[] = {
        {"system.slice/memory.max", "8192\n"},
        {"system.slice/a.service/memory.max", "4096\n"},
        {"system.slice/b.service/memory.max", "max\n"},
        {0},
    };
    assert_true(limit_with("0::/system.slice/a.service\n", files) == 4096);
    assert_true(limit_with("0::/system.slice/b.service\n", files) == 8192);
    assert_true(isinf(limit_with("0::/user.slice\n", files)));
}

RUN_TESTS(CASE(a_container_sees_its_own_group_at_the_top),
          CASE(a_service_has_the_least_limit_of_its_group_and_those_above))
