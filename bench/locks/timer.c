/*
 * Loaded into an ordinary kvroute with LD_PRELOAD, this times how long each mutex is held. It keeps
 * a tally for each mutex and place of locking in the file that BENCH_LOCK_TALLIES names, which
 * cost.py creates and reads. Each time includes one reading of the clock.
 */
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum {
    TALLIES = 4096,
    HOLDS_MAX = 16,
};

/* Once claimed, it is guarded by the very mutex that it describes. */
struct tally {
    _Atomic uint64_t mutex;
    uint64_t caller; /* As an address in the program's file. */
    uint64_t holds;
    uint64_t held_ns;
};

struct hold {
    pthread_mutex_t *mutex;
    struct tally *tally;
    uint64_t since_ns;
};

static int (*real_lock)(pthread_mutex_t *mutex);
static int (*real_unlock)(pthread_mutex_t *mutex);
static struct tally *tallies;

static _Thread_local struct hold holds[HOLDS_MAX];
static _Thread_local size_t hold_count;

/* Other libraries' constructors take locks before this one has run, so either may come first. */
static __attribute__((constructor)) void find_real_functions(void)
{
    *(void **)&real_lock = dlsym(RTLD_NEXT, "pthread_mutex_lock");
    *(void **)&real_unlock = dlsym(RTLD_NEXT, "pthread_mutex_unlock");
}

static __attribute__((constructor)) void map_tallies(void)
{
    const char *path = getenv("BENCH_LOCK_TALLIES");
    int file = open(path ? path : "", O_RDWR);
    size_t size = TALLIES * sizeof *tallies;
    if (file < 0 || ftruncate(file, (off_t)size) < 0)
        err(EXIT_FAILURE, "BENCH_LOCK_TALLIES");
    tallies = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (tallies == MAP_FAILED)
        err(EXIT_FAILURE, "mmap");
    close(file);
}

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static struct tally *find_tally(uint64_t mutex, uint64_t caller)
{
    uint64_t start = (mutex ^ caller) * 0x9e3779b97f4a7c15 >> 32;
    for (size_t i = 0; i < TALLIES; i++) {
        struct tally *tally = &tallies[(start + i) % TALLIES];
        uint64_t owner = tally->mutex;
        if (owner == 0 && atomic_compare_exchange_strong(&tally->mutex, &owner, mutex))
            tally->caller = caller;
        if (tally->mutex == mutex && tally->caller == caller)
            return tally;
    }
    errx(EXIT_FAILURE, "there are more than %d pairs of a mutex and a caller", TALLIES);
}

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
    if (!real_lock)
        find_real_functions();
    int result = real_lock(mutex);
    if (result == 0 && tallies && hold_count < HOLDS_MAX) {
        uint64_t caller = (uintptr_t)__builtin_return_address(0) - _r_debug.r_map->l_addr;
        struct tally *tally = find_tally((uintptr_t)mutex, caller);
        holds[hold_count++] = (struct hold){mutex, tally, now_ns()};
    }
    return result;
}

int pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    if (!real_unlock)
        find_real_functions();
    uint64_t end_ns = now_ns();
    for (size_t i = hold_count; i-- > 0;) {
        if (holds[i].mutex == mutex) {
            holds[i].tally->holds++;
            holds[i].tally->held_ns += end_ns - holds[i].since_ns;
            holds[i] = holds[--hold_count];
            break;
        }
    }
    return real_unlock(mutex);
}
