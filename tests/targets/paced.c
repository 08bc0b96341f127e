/* Handles requests at a steady rate until its input closes: `paced RATE [NAME]`.
 *
 * A second thread takes NAME. For each line of input, it holds a lock for 80 ms, for which the next
 * request waits. The checksum is the number of requests. */
#define _GNU_SOURCE
#include "target.h"
#include <pthread.h>
#include <time.h>

enum { BURSTS_A_SECOND = 100, WORK_STEPS = 20000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int is_done;
static volatile unsigned long sum;

PROBED void reload_config(void) {
    nanosleep(&(struct timespec){.tv_nsec = 80000000}, NULL);
    sum++;
}

PROBED void handle(long number) {
    pthread_mutex_lock(&lock);
    for (int step = 0; step < WORK_STEPS / 4; step++)
        sum = sum * 6364136223846793005u + number;
    pthread_mutex_unlock(&lock);
    sum++;
}

PROBED void tidy_up(void) {
    for (int step = 0; step < 30 * WORK_STEPS; step++)
        sum = sum * 6364136223846793005u + 1;
}

static void *reloader(void *name) {
    pthread_setname_np(pthread_self(), name);
    say("ready");
    for (int byte; (byte = getchar()) != EOF;) {
        if (byte == '\n') {
            pthread_mutex_lock(&lock);
            reload_config();
            pthread_mutex_unlock(&lock);
            say("reloaded");
        }
    }
    is_done = 1;
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t thread;
    pthread_create(&thread, NULL, reloader, count > 2 ? arguments[2] : "reloader");
    long requests = 0, burst = atol(arguments[1]) / BURSTS_A_SECOND;
    struct timespec next;
    clock_gettime(CLOCK_MONOTONIC, &next);
    while (!is_done) {
        for (long index = 0; index < burst; index++)
            handle(requests++ % 3);
        tidy_up();
        next.tv_nsec += 1000000000 / BURSTS_A_SECOND;
        next.tv_sec += next.tv_nsec / 1000000000;
        next.tv_nsec %= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
    }
    return done(requests);
}
