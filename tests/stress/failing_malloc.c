/*
 * For LD_PRELOAD: fails a share of the allocations that the program itself asks for. Those of
 * shared libraries are spared. FAILING_MALLOC_FILE names a file that holds a `struct control`,
 * through which a test sets the share while the program runs.
 */
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct control {
    _Atomic uint64_t one_in; /* Zero fails nothing. */
    _Atomic uint64_t state;  /* Of the random sequence; it starts as the seed. */
    _Atomic uint64_t failures;
};

/* glibc's own entry points, which need no dlsym and so no allocation to find. */
void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t nmemb, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *ptr, size_t size) __asm__("__libc_realloc");

static struct control *control;
static uintptr_t code_start, code_end;

/* The first object is the program. */
static int find_code(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size;
    (void)unused;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type == PT_LOAD && (object->dlpi_phdr[i].p_flags & PF_X)) {
            code_start = object->dlpi_addr + object->dlpi_phdr[i].p_vaddr;
            code_end = code_start + object->dlpi_phdr[i].p_memsz;
        }
    }
    return 1;
}

__attribute__((constructor)) static void attach(void)
{
    const char *path = getenv("FAILING_MALLOC_FILE");
    int file = path ? open(path, O_RDWR) : -1;
    if (file < 0)
        abort();
    control = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (control == MAP_FAILED)
        abort();
    close(file);
    dl_iterate_phdr(find_code, NULL);
}

static uint64_t draw(void)
{
    const uint64_t odd = 0x9e3779b97f4a7c15;
    uint64_t value = atomic_fetch_add(&control->state, odd);
    for (int round = 0; round < 2; round++)
        value = (value ^ value >> 32) * odd;
    return value >> 32;
}

static bool fails(const void *caller)
{
    if ((uintptr_t)caller < code_start || (uintptr_t)caller >= code_end)
        return false;
    uint64_t one_in = control->one_in;
    if (one_in == 0 || draw() % one_in != 0)
        return false;
    control->failures++;
    errno = ENOMEM;
    return true;
}

void *malloc(size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : real_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : real_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : real_realloc(ptr, size);
}
