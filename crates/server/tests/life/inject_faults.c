// inject_faults SEED ONE_IN JOURNAL PROGRAM [ARGUMENT...]
//
// Becomes PROGRAM. While the file JOURNAL exists, one in ONE_IN of the system calls below fails, or
// writes only a part, and gets a line there. The seed decides which calls of each kind those are.
// A seccomp filter hands the calls to a child, so it makes no difference how PROGRAM makes them.
// The programs that it starts are spared, and so is what io_uring does inside the kernel.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CALL(name) #name, SYS_##name

// In place of an error: the call succeeds with fewer bytes.
enum { SHORT = -1 };

// What the first argument must be. The bells and pipes inside a process do not fail like these.
enum subject { ANY, TCP, DISK };

static struct fault {
    const char *name;
    int number;
    enum subject subject;
    int errors[2];
    uint64_t calls;
} faults[] = {
    {CALL(accept4), ANY, {EMFILE, ENOBUFS}},
    {CALL(socket), ANY, {EMFILE, ENOBUFS}},
    {CALL(connect), TCP, {EADDRNOTAVAIL, ENOBUFS}},
    {CALL(setsockopt), TCP, {ENOMEM, ENOBUFS}},
    {CALL(recvfrom), TCP, {ENOMEM, ENOBUFS}},
    {CALL(sendto), TCP, {SHORT, ENOBUFS}},
    {CALL(sendmsg), TCP, {SHORT, ENOBUFS}},
    {CALL(sendfile), TCP, {EIO, ENOMEM}},
    {CALL(openat), ANY, {EMFILE, ENOMEM}},
    {CALL(openat2), ANY, {ENFILE, ENOMEM}},
    {CALL(fstat), ANY, {ENOMEM, ENOMEM}},
    {CALL(newfstatat), ANY, {ENOMEM, ENOMEM}},
    {CALL(statx), ANY, {ENOMEM, ENOMEM}},
    {CALL(getdents64), ANY, {EIO, ENOMEM}},
    {CALL(read), DISK, {EIO, ENOMEM}},
    {CALL(pread64), DISK, {EIO, ENOMEM}},
    {CALL(preadv2), DISK, {EIO, EAGAIN}},
    {CALL(write), DISK, {SHORT, ENOSPC}},
    {CALL(pwrite64), DISK, {SHORT, ENOSPC}},
    {CALL(pipe2), ANY, {EMFILE, ENFILE}},
    {CALL(memfd_create), ANY, {EMFILE, ENOMEM}},
    {CALL(pidfd_open), ANY, {EMFILE, ENOMEM}},
    {CALL(clone), ANY, {EAGAIN, ENOMEM}},
    {CALL(clone3), ANY, {EAGAIN, ENOMEM}},
    {CALL(epoll_ctl), ANY, {ENOSPC, ENOMEM}},
    {CALL(ppoll), ANY, {EINTR, ENOMEM}},
    {CALL(io_uring_enter), ANY, {EAGAIN, ENOMEM}},
};

static uint64_t seed, one_in;
static const char *journal;
static pid_t program;
static int handle;

static void die(const char *what) {
    perror(what);
    exit(1);
}

// The finaliser of SplitMix64.
static uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

static int borrow(int fd) { return syscall(SYS_pidfd_getfd, handle, fd, 0); }

static int peek(void *into, uint64_t address, size_t len) {
    struct iovec ours = {into, len}, theirs = {(void *)address, len};
    return process_vm_readv(program, &ours, 1, &theirs, 1, 0) == (ssize_t)len;
}

static int is_programs(pid_t thread) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d", program, thread);
    return access(path, F_OK) == 0;
}

static int is_a(enum subject subject, int fd) {
    struct stat file;
    int protocol;
    socklen_t len = sizeof protocol;
    if (subject == DISK)
        return fstat(fd, &file) == 0 && S_ISREG(file.st_mode);
    return getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &len) == 0 && protocol == 6;
}

// Writes the start of the call's bytes in its place. Gives their count, or 0 to leave it the call.
static ssize_t write_part(int fd, const struct seccomp_data *call, uint64_t random) {
    static char bytes[1 << 16];
    struct iovec first = {(void *)call->args[1], call->args[2]};
    struct msghdr message;
    if (call->nr == SYS_sendmsg && !(peek(&message, call->args[1], sizeof message) &&
                                     peek(&first, (uint64_t)message.msg_iov, sizeof first)))
        return 0;
    size_t len = first.iov_len ? random % first.iov_len % sizeof bytes : 0;
    if (!len || !peek(bytes, (uint64_t)first.iov_base, len))
        return 0;
    ssize_t count = call->nr == SYS_write      ? write(fd, bytes, len)
                    : call->nr == SYS_pwrite64 ? pwrite(fd, bytes, len, call->args[3])
                                               : send(fd, bytes, len, MSG_DONTWAIT | MSG_NOSIGNAL);
    return count < 0 ? 0 : count;
}

static void decide(const struct seccomp_notif *call, struct seccomp_notif_resp *answer) {
    struct fault *fault = faults;
    while (fault->number != call->data.nr)
        fault++;
    int log = open(journal, O_WRONLY | O_APPEND), fd = -1, theirs = call->data.args[0];
    int applies = log >= 0 && is_programs(call->pid);
    if (applies && fault->subject != ANY)
        applies = theirs > STDERR_FILENO && is_a(fault->subject, fd = borrow(theirs));
    uint64_t random = mix(mix(seed << 8 | (fault - faults)) + (fault->calls += applies));
    if (applies && random % one_in == 0) {
        int error = fault->errors[random >> 63];
        if (error == SHORT)
            answer->val = write_part(fd, &call->data, mix(random));
        else
            answer->error = -error;
        if (answer->val || answer->error) {
            answer->flags = 0;
            dprintf(log, "%s: %s\n", fault->name, error == SHORT ? "short" : strerror(error));
        }
    }
    close(fd);
    close(log);
}

// `listener` is the number that the filter's descriptor is about to have in the program.
static void supervise(int listener) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int calls;
    while ((calls = borrow(listener)) < 0) {
        if (errno != EBADF && errno != EPERM)
            die("pidfd_getfd");
        usleep(1000);
    }
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(calls, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
            continue;
        struct seccomp_notif_resp answer = {call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        decide(&call, &answer);
        ioctl(calls, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
}

static void install_filter(void) {
    struct sock_filter steps[COUNT(faults) + 3], *step = steps;
    *step++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr));
    for (size_t at = 0; at < COUNT(faults); at++)
        *step++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, faults[at].number, COUNT(faults) - at, 0);
    *step++ = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    *step++ = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF);
    struct sock_fprog filter = {COUNT(steps), steps};
    // Without the second flag, a signal could restart a call whose part has been written.
    int flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter) < 0)
        die("seccomp");
}

int main(int argc, char **argv) {
    if (argc < 5) {
        fputs("usage: inject_faults SEED ONE_IN JOURNAL PROGRAM [ARGUMENT...]\n", stderr);
        return 2;
    }
    seed = strtoull(argv[1], NULL, 10);
    one_in = strtoull(argv[2], NULL, 10);
    journal = argv[3];
    program = getpid();
    handle = syscall(SYS_pidfd_open, program, 0);
    int lowest_free = dup(handle);
    close(lowest_free);
    pid_t child = fork();
    if (child < 0)
        die("fork");
    if (child == 0)
        supervise(lowest_free);
    prctl(PR_SET_PTRACER, child);
    install_filter();
    // The exec closes the listener. This call returns once the child has its own.
    syscall(SYS_write, -1, NULL, 0);
    execvp(argv[4], argv + 4);
    die(argv[4]);
}
