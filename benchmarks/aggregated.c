/* For each line "MODE JOBS", submits and handles that many jobs, and prints the nanoseconds that
 * each took. A hundred are in flight at a time. */
#include <stdio.h>
#include <time.h>

enum { IN_FLIGHT = 100 };

static const char *const routes[] = {"/", "/users", "/users/search", "/orders", "/orders/history"};
static volatile long checksum;

__attribute__((noipa)) void submit(long job) {
    checksum += job;
}

__attribute__((noipa)) void handle(long job, const char *route) {
    checksum += job + route[0];
}

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(void) {
    for (long jobs; scanf("%*s %ld", &jobs) == 1;) {
        double start = now_ns();
        for (long job = 0; job < jobs + IN_FLIGHT; job++) {
            if (job < jobs)
                submit(job);
            if (job >= IN_FLIGHT)
                handle(job - IN_FLIGHT, routes[job % 5]);
        }
        printf("%f\n", (now_ns() - start) / jobs);
        fflush(stdout);
    }
    return 0;
}
