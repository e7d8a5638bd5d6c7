/* The small program whose processes and threads `micro` times.
 *
 *   subject fork | thread | fork-exec | vfork-exec | spawn
 *
 * For each number on standard input it starts that many more, and answers with a line: the last
 * one's process id, and the nanoseconds until each had written to a pipe. After a failure the line
 * is "error" and errno. At the end of its input it ends them all, and prints how long that took.
 *
 * They wait on a pipe that only this process can write to, so they end with it however it ends. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Fixed, so that a copy finds them after exec. */
enum { READY = 10, GATE = 11 };
enum { STACK_BYTES = 256 << 10 };

extern char **environ;
static const char self[] = "/proc/self/exe";
static char *as_child[] = {"subject", "child", NULL};
static int ready[2], gate[2];
static pthread_attr_t small_stack;
static pthread_t *threads;
static long thread_count;

static long long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void *report_and_wait(void *unused) {
    char byte = 0;
    if (write(READY, &byte, 1) == 1)
        while (read(GATE, &byte, 1) < 0 && errno == EINTR) {}
    return unused;
}

static _Noreturn void become_child(void) {
    execve(self, as_child, environ);
    char failure = errno;
    _exit(write(READY, &failure, 1));
}

/* Each of these returns a process id, or -1 with errno set. */

static pid_t by_fork(void) {
    pid_t pid = fork();
    if (pid == 0) {
        /* The parent has not called close or write, so a lazy linker resolves them in each child. */
        close(gate[1]);
        report_and_wait(NULL);
        _exit(0);
    }
    return pid;
}

static pid_t by_thread(void) {
    errno = pthread_create(&threads[thread_count], &small_stack, report_and_wait, NULL);
    if (errno)
        return -1;
    thread_count++;
    return 0;
}

static pid_t by_fork_exec(void) {
    pid_t pid = fork();
    if (pid == 0)
        become_child();
    return pid;
}

static pid_t by_vfork_exec(void) {
    pid_t pid = vfork();
    if (pid == 0)
        become_child();
    return pid;
}

static pid_t by_spawn(void) {
    pid_t pid;
    errno = posix_spawn(&pid, self, NULL, NULL, as_child, environ);
    return errno ? -1 : pid;
}

static int fail(void) {
    printf("error %d\n", errno);
    return 1;
}

int main(int argc, char **argv) {
    const char *how = argc > 1 ? argv[1] : "";
    if (!strcmp(how, "child")) {
        report_and_wait(NULL);
        _exit(0);
    }
    pid_t (*start)(void) = !strcmp(how, "fork")         ? by_fork
                           : !strcmp(how, "thread")     ? by_thread
                           : !strcmp(how, "fork-exec")  ? by_fork_exec
                           : !strcmp(how, "vfork-exec") ? by_vfork_exec
                                                        : by_spawn;

    /* On one CPU, no time depends on where the scheduler puts a child. */
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    sched_setaffinity(0, sizeof here, &here);

    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, STACK_BYTES);
    if (dup2(0, READY) < 0 || dup2(0, GATE) < 0 || pipe2(ready, O_CLOEXEC) ||
        pipe2(gate, O_CLOEXEC) || dup2(ready[1], READY) < 0 || dup2(gate[0], GATE) < 0)
        return fail();

    long count;
    while (scanf("%ld", &count) == 1) {
        long long *times = calloc(count, sizeof *times);
        threads = realloc(threads, (thread_count + count) * sizeof *threads);
        if (!times || !threads)
            return fail();
        pid_t last = 0;
        for (long i = 0; i < count; i++) {
            char failure;
            long long began = now_ns();
            if ((last = start()) < 0 || read(ready[0], &failure, 1) != 1)
                return fail();
            times[i] = now_ns() - began;
            if ((errno = failure))
                return fail();
        }
        printf("%d", last);
        for (long i = 0; i < count; i++)
            printf(" %lld", times[i]);
        printf("\n");
        fflush(stdout);
        free(times);
    }

    long long began = now_ns();
    close(gate[1]);
    while (thread_count)
        pthread_join(threads[--thread_count], NULL);
    while (wait(NULL) > 0) {}
    printf("%lld\n", now_ns() - began);
    return 0;
}
