/* A threaded server with planted stalls: `stalls FOLDER`. Each line is a number of requests and a
 * flag for stalls. The answer is the median latency, then the cause, start and end of each stall.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { WORKERS = 3, EVERY = 10, STALL_NS = 30000000, BLOCK = 1 << 20, MOST = 100000 };
static const char *const CAUSES[] = {"lock", "io", "sleep", "page_fault", "run_queue", "on_cpu"};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t hold, held, crowd;
static volatile int is_crowded;
static cpu_set_t one_cpu, all_cpus;
static int channels[WORKERS][2], journal;
static char block[BLOCK];

static long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static inline __attribute__((always_inline)) void compute(long steps) {
    static __thread volatile unsigned long sum;
    while (steps--)
        sum = sum * 6364136223846793005u + 1;
}

static long steps_a_ms;

__attribute__((noipa)) void extra_work(void) {
    compute(30 * steps_a_ms);
}

__attribute__((noipa)) void handle(int cause, char *fresh) {
    compute(steps_a_ms);
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    for (long until = now(CLOCK_MONOTONIC) + STALL_NS; cause == 1 && now(CLOCK_MONOTONIC) < until;)
        if (pwrite(journal, block, BLOCK, 0) < 0 || fsync(journal))
            abort();
    if (cause == 2)
        nanosleep(&(struct timespec){.tv_nsec = STALL_NS}, NULL);
    for (long at = 0; cause == 3 && at < 48 * BLOCK; at += 4096)
        fresh[at] = 1;
    for (long until = now(CLOCK_MONOTONIC) + STALL_NS; cause == 4 && now(CLOCK_MONOTONIC) < until;)
        sched_yield();
    if (cause == 5)
        extra_work();
}

static void *holder(void *unused) {
    while (!sem_wait(&hold)) {
        pthread_mutex_lock(&lock);
        sem_post(&held);
        nanosleep(&(struct timespec){.tv_nsec = STALL_NS}, NULL);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void *rival(void *unused) {
    pthread_setname_np(pthread_self(), "rival");
    sched_setaffinity(0, sizeof(one_cpu), &one_cpu);
    while (!sem_wait(&crowd))
        while (is_crowded)
            continue;
    return unused;
}

static void *worker(void *channel) {
    for (int cause, fd = *(int *)channel; read(fd, &cause, sizeof(cause)) > 0;) {
        char *fresh =
            cause == 3 ? mmap(0, 48 * BLOCK, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : NULL;
        if (fresh)
            madvise(fresh, 48 * BLOCK, MADV_NOHUGEPAGE);
        if (cause == 0)
            sem_post(&hold), sem_wait(&held);
        if (cause == 4) {
            sched_setaffinity(0, sizeof(one_cpu), &one_cpu);
            is_crowded = 1;
            sem_post(&crowd), sem_post(&crowd), sem_post(&crowd);
        }
        long times[2] = {now(CLOCK_MONOTONIC)};
        handle(cause, fresh);
        times[1] = now(CLOCK_MONOTONIC);
        if (cause == 4)
            is_crowded = 0, sched_setaffinity(0, sizeof(all_cpus), &all_cpus);
        if (fresh)
            munmap(fresh, 48 * BLOCK);
        if (write(fd, times, sizeof(times)) < 0)
            break;
    }
    return NULL;
}

static int ascending(const void *left, const void *right) {
    return (*(long *)left > *(long *)right) - (*(long *)left < *(long *)right);
}

int main(int count, char **arguments) {
    static long latencies[MOST];
    pthread_t thread;
    long began = now(CLOCK_THREAD_CPUTIME_ID);
    compute(10000000);
    steps_a_ms = 10000000L * 1000000 / (now(CLOCK_THREAD_CPUTIME_ID) - began);
    if (chdir(arguments[1]) || (journal = open("journal", O_WRONLY | O_CREAT, 0600)) < 0)
        return 1;
    sched_getaffinity(0, sizeof(all_cpus), &all_cpus);
    CPU_SET(sched_getcpu(), &one_cpu);
    pthread_create(&thread, NULL, holder, NULL);
    for (int index = 0; index < WORKERS; index++) {
        socketpair(AF_UNIX, SOCK_STREAM, 0, channels[index]);
        pthread_create(&thread, NULL, worker, &channels[index][1]);
        pthread_create(&thread, NULL, rival, NULL);
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (int requests, stalls; scanf("%d %d", &requests, &stalls) == 2 && requests <= MOST;) {
        printf("{\"stalls\":[");
        for (int index = 0; index < requests; index++) {
            int cause = stalls && index % EVERY == 0 ? index / EVERY % 6 : -1,
                fd = channels[index % WORKERS][0];
            long times[2], sent = now(CLOCK_MONOTONIC);
            if (write(fd, &cause, sizeof(cause)) < 0 || read(fd, times, sizeof(times)) < 0)
                return 1;
            latencies[index] = now(CLOCK_MONOTONIC) - sent;
            if (cause >= 0)
                printf("%s[\"%s\",%ld,%ld]", index ? "," : "", CAUSES[cause], times[0], times[1]);
        }
        qsort(latencies, requests, sizeof(long), ascending);
        printf("],\"median_ns\":%ld}\n", latencies[requests / 2]);
    }
    puts("done 0");
}
