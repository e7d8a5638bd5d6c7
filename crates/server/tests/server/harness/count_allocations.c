/* Preloaded into the server: writes one byte to standard output for each allocation.
 * SIGWINCH stops the monotonic clock, and writes "!". */
#include <signal.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);

static void *counted(void *memory) {
    return write(STDOUT_FILENO, ".", 1) == 1 ? memory : NULL;
}

void *malloc(size_t size) { return counted(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }
void *realloc(void *old, size_t size) { return counted(__libc_realloc(old, size)); }

static struct timespec stopped_at;
static _Atomic int is_stopped;

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (is_stopped && clock == CLOCK_MONOTONIC) {
        *time = stopped_at;
        return 0;
    }
    return syscall(SYS_clock_gettime, clock, time);
}

static void stop_clock(int signal) {
    clock_gettime(CLOCK_MONOTONIC, &stopped_at);
    /* A jump ahead, so that whatever is about to expire does so before the count. */
    stopped_at.tv_sec += 1;
    is_stopped = 1;
    write(STDOUT_FILENO, "!", 1);
}

__attribute__((constructor)) static void catch_signal(void) { signal(SIGWINCH, stop_clock); }
