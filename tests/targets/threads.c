#define _GNU_SOURCE
#include "target.h"
#include <pthread.h>

static pthread_barrier_t start;

PROBED long leaf(long value) {
    return value ^ 5;
}

PROBED long work(long value) {
    return leaf(value) + 1;
}

static void *run(void *waits) {
    if (waits)
        pthread_barrier_wait(&start);
    for (long call = 0; call < 1237; call++)
        work(call);
    return NULL;
}

/* Two threads are older than the recording, and two are younger. */
int main(void) {
    pthread_t threads[4];
    pthread_barrier_init(&start, NULL, 3);
    for (int index = 0; index < 2; index++)
        pthread_create(&threads[index], NULL, run, &start);
    pthread_setname_np(threads[0], "a \"b\"\xff\n\x1b[1m");
    await_start();
    pthread_barrier_wait(&start);
    for (int index = 2; index < 4; index++)
        pthread_create(&threads[index], NULL, run, NULL);
    for (int index = 0; index < 4; index++)
        pthread_join(threads[index], NULL);
    return done(0);
}
