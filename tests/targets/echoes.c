/* Sends itself requests over TCP and over a Unix socket: 419 singly, and then one pipelined pair.
 */
#include <netinet/in.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void *serve(void *listener) {
    int connection = accept(*(int *)listener, NULL, NULL);
    char bytes[64];
    for (ssize_t size; (size = read(connection, bytes, sizeof(bytes))) > 0;)
        if (write(connection, bytes, size) != size)
            abort();
    close(connection);
    return NULL;
}

static void ask(int connection, const char *request) {
    char reply[64];
    if (write(connection, request, strlen(request)) < 0 || read(connection, reply, 64) <= 0)
        abort();
}

/* An address with only a family has the kernel choose a free one. */
static void converse(void *address, socklen_t given_size, socklen_t size) {
    int family = *(sa_family_t *)address;
    int listener = socket(family, SOCK_STREAM, 0), client = socket(family, SOCK_STREAM, 0);
    pthread_t server;
    if (bind(listener, address, given_size) || listen(listener, 0) ||
        getsockname(listener, address, &size) || pthread_create(&server, NULL, serve, &listener) ||
        connect(client, address, size))
        abort();
    for (int count = 0; count < 419; count++)
        ask(client, "*1\r\n$4\r\nPING\r\n");
    ask(client, "*1\r\n$4\r\nPING\r\n*1\r\n$4\r\nTIME\r\n");
    close(client);
    pthread_join(server, NULL);
}

int main(void) {
    struct sockaddr_in tcp = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr_un local = {.sun_family = AF_UNIX};
    converse(&tcp, sizeof(tcp), sizeof(tcp));
    converse(&local, sizeof(sa_family_t), sizeof(local));
    return 0;
}
