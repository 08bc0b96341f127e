/* SPDX-License-Identifier: Apache-2.0 */
/* `xprobe demo` records this toy server, in which one look-up in 25 misses its cache and sleeps. A
 * second thread is its client, over the loopback interface. It prints "ready" when it starts, and
 * ends when its standard input closes. The NVTX ranges are for a host that has no eBPF. */
#include <netinet/in.h>
#include <nvtx3/nvToolsExt.h>
#include <poll.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define PROBED __attribute__((noinline, used, visibility("default")))

static volatile uint64_t checksum;

static inline void compute(unsigned steps) {
    for (unsigned step = 0; step < steps; step++)
        checksum = checksum * 6364136223846793005u + step;
}

PROBED void parse_request(unsigned id) {
    nvtxRangePushA(__func__);
    compute(8000 + id * 2654435761u % 24000);
    nvtxRangePop();
}

PROBED void look_up(unsigned id) {
    nvtxRangePushA(__func__);
    if (id % 25 == 0)
        nanosleep(&(struct timespec){.tv_nsec = 3000000}, NULL);
    compute(30000);
    nvtxRangePop();
}

PROBED void handle_request(unsigned id) {
    nvtxRangePushA(__func__);
    parse_request(id);
    look_up(id);
    compute(10000);
    nvtxRangePop();
}

/* Connects two sockets. Where there is no loopback interface, a pair of Unix sockets stands in. */
static void connect_ends(int *server, int *client) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *any = (struct sockaddr *)&address;
    socklen_t size = sizeof(address);
    int listener = socket(AF_INET, SOCK_STREAM, 0), pair[2];
    *client = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, any, size) || listen(listener, 1) || getsockname(listener, any, &size) ||
        connect(*client, any, size) || (*server = accept(listener, NULL, NULL)) < 0) {
        if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair))
            exit(1);
        *server = pair[0], *client = pair[1];
    }
    close(listener);
}

static void *send_requests(void *socket) {
    int client = *(int *)socket;
    struct pollfd input = {.fd = 0, .events = POLLIN};
    char reply;
    while (poll(&input, 1, 1) <= 0 && write(client, "?", 1) == 1 && read(client, &reply, 1) == 1)
        continue;
    close(client);
    return NULL;
}

int main(void) {
    int server, client;
    pthread_t sender;
    connect_ends(&server, &client);
    if (pthread_create(&sender, NULL, send_requests, &client))
        return 1;
    puts("ready");
    fflush(stdout);
    char request;
    for (unsigned id = 1; read(server, &request, 1) == 1; id++) {
        handle_request(id);
        if (write(server, "!", 1) != 1)
            return 1;
    }
    return 0;
}
