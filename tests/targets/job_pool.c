/* Runs jobs on a pool of threads, where short ones overtake long ones. It times each job itself.
 * A job's memory serves a later job, and some jobs are cancelled and never complete. */
#include "target.h"
#include <pthread.h>
#include <time.h>

enum { JOBS = 331, WORKERS = 4, SLOTS = 7, CANCEL_EVERY = 37, SLOW_EVERY = 19 };

struct job {
    long id;
    long enqueued_ns;
    int is_in_use;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct job slots[SLOTS], *queue[JOBS];
static long latencies_ns[JOBS];
static int enqueued, taken, completed;

static long now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

PROBED void enqueue(struct job *job) {
    job->enqueued_ns = now_ns();
    queue[enqueued++] = job;
}

PROBED void complete(struct job *job) {
    latencies_ns[completed++] = now_ns() - job->enqueued_ns;
}

static void *work(void *unused) {
    pthread_mutex_lock(&lock);
    while (taken < JOBS) {
        if (taken == enqueued) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        struct job *job = queue[taken++];
        if (job->id % CANCEL_EVERY) {
            pthread_mutex_unlock(&lock);
            usleep(job->id % SLOW_EVERY ? 8000 : 90000);
            pthread_mutex_lock(&lock);
            complete(job);
        }
        job->is_in_use = 0;
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

static struct job *await_free_slot(void) {
    for (;;) {
        for (int slot = 0; slot < SLOTS; slot++)
            if (!slots[slot].is_in_use)
                return &slots[slot];
        pthread_cond_wait(&changed, &lock);
    }
}

int main(void) {
    pthread_t workers[WORKERS];
    for (int worker = 0; worker < WORKERS; worker++)
        pthread_create(&workers[worker], NULL, work, NULL);
    await_start();
    pthread_mutex_lock(&lock);
    for (long id = 1; id <= JOBS; id++) {
        struct job *job = await_free_slot();
        *job = (struct job){.id = id, .is_in_use = 1};
        enqueue(job);
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&lock);
    for (int worker = 0; worker < WORKERS; worker++)
        pthread_join(workers[worker], NULL);
    for (int index = 0; index < completed; index++)
        printf("%ld ", latencies_ns[index]);
    say("");
    return done(completed);
}
