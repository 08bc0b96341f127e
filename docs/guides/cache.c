/* The server of the guide to a lock in a native server: cache PORT. */
#include <netinet/in.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define NOT_INLINED __attribute__((noinline))

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static long hits, saved_hits;

NOT_INLINED static void write_snapshot(void) {
    usleep(100000); /* This stands for a write to a slow disk. */
    saved_hits = hits;
}

NOT_INLINED static void *snapshot_forever(void *unused) {
    for (;;) {
        usleep(900000);
        pthread_mutex_lock(&table_lock);
        write_snapshot();
        pthread_mutex_unlock(&table_lock);
    }
}

NOT_INLINED static long look_up(void) {
    pthread_mutex_lock(&table_lock);
    long unsaved = ++hits - saved_hits;
    pthread_mutex_unlock(&table_lock);
    return unsaved;
}

static void *serve_client(void *descriptor) {
    int client = (int)(intptr_t)descriptor;
    char request[1024];
    while (read(client, request, sizeof(request)) > 0) {
        const char *reply = look_up() ? "HTTP/1.1 204 No Content\r\n\r\n" : "";
        send(client, reply, strlen(reply), MSG_NOSIGNAL);
    }
    close(client);
    return NULL;
}

int main(int argc, char **argv) {
    struct sockaddr_in address = {AF_INET, htons(atoi(argv[1])), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 64))
        return 1;
    pthread_t thread;
    pthread_create(&thread, NULL, snapshot_forever, NULL);
    for (;;) {
        intptr_t client = accept(listener, NULL, NULL);
        if (client >= 0 && !pthread_create(&thread, NULL, serve_client, (void *)client))
            pthread_detach(thread);
    }
}
