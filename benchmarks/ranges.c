/* Reads "MODE COUNT", does that, and prints a figure in nanoseconds. */
#include <nvtx3/nvToolsExt.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static long count;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void range(void) {
    nvtxRangePushA("sixteen bytes ok");
    nvtxRangePop();
}

/* Half a million ranges a second, in a burst each millisecond. */
static void *paced(void *unused) {
    long due = now();
    for (long made = 0; made < count / 2; made += 500) {
        for (int index = 0; index < 500; index++)
            range();
        due += 1000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                        &(struct timespec){due / 1000000000, due % 1000000000}, NULL);
    }
    return unused;
}

/* Spins until the next line comes, and gives the longest that it was kept from running. */
static long longest_gap(void) {
    long longest = 0;
    for (long last = now(), time; !poll(&(struct pollfd){0, POLLIN, 0}, 1, 0); last = time)
        if ((time = now()) - last > longest)
            longest = time - last;
    return longest;
}

int main(void) {
    for (char mode[16]; scanf("%15s %ld", mode, &count) == 2; fflush(stdout)) {
        long began = now();
        if (!strcmp(mode, "gap")) {
            printf("%ld\n", longest_gap());
            continue;
        }
        if (!strcmp(mode, "range")) {
            for (long index = 0; index < count; index++)
                range();
        } else if (!strcmp(mode, "clocks")) {
            for (long index = 0; index < count; index++)
                now(), now();
        } else if (!strcmp(mode, "paced")) {
            pthread_t other;
            pthread_create(&other, NULL, paced, NULL);
            paced(NULL);
            pthread_join(other, NULL);
        }
        printf("%f\n", (double)(now() - began) / count);
    }
}
