// A bare TUN relay, the yardstick for the link's speed. It runs a command in a new network
// namespace, and copies that namespace's packets to and from this one, at once and unread.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

// Set up as the link's devices are.
static int make_end(int host) {
    struct ifreq request = {.ifr_name = "wan0", .ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR};
    int tun = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    require(tun >= 0 && ioctl(tun, TUNSETIFF, &request) == 0, "/dev/net/tun");
    require(ioctl(tun, TUNSETOFFLOAD, TUN_F_CSUM) == 0, "offload");
    char line[128];
    snprintf(line, sizeof line,
             "ip link set wan0 up mtu 536 txqlen 30000 && ip addr add 198.18.0.%d/30 dev wan0", host);
    require(system(line) == 0, line);
    return tun;
}

int main(int argc, char **argv) {
    require(argc > 1, "usage: relay COMMAND...");
    struct pollfd ends[2] = {{make_end(1), POLLIN, 0}, {-1, POLLIN, 0}};
    require(unshare(CLONE_NEWNET) == 0, "unshare");
    ends[1].fd = make_end(2);
    if (fork() == 0) {
        execvp(argv[1], argv + 1);
        require(0, argv[1]);
    }
    static char frame[1 << 16];
    for (unsigned turn = 0;; turn++) {
        int idle = poll(ends, 2, 100) == 0;
        if ((idle || turn % 1024 == 0) && waitpid(-1, NULL, WNOHANG) > 0)
            return 0;
        for (int side = 0; side < 2; side++)
            for (int count = 0; ends[side].revents && count < 32; count++) {
                ssize_t length = read(ends[side].fd, frame, sizeof frame);
                if (length < 0 || write(ends[1 - side].fd, frame, length) < 0)
                    break;
            }
    }
}
