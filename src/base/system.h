/* What the machine, and the container or service that this process is in, let it use. */
#pragma once

#include <stddef.h>

/* CPUs that this process may use, by its affinity and its container's quota. */
size_t system_cpu_count(void);

/*
 * The least of the machine's memory, the limits of the process's control groups, and its own limit
 * on data. It is read once, so that a reload arrives at the same defaults as the start did.
 */
size_t system_memory_bytes(void);

/*
 * The least memory limit of the process's control group and those above it, or infinity.
 * `membership` is a file like /proc/self/cgroup, and `mount` a folder like /sys/fs/cgroup.
 */
double cgroup_memory_bytes(const char *membership, const char *mount);
