/* Prints the nanoseconds that a switch between two processes on one CPU takes, and a page fault. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 20000 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(void) {
    int there[2], back[2];
    long page = getpagesize();
    char byte, *fresh = mmap(0, ROUNDS * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof(one), &one) || pipe(there) || pipe(back))
        return 1;
    int is_parent = fork();
    double began = now();
    for (int round = 0; round < ROUNDS; round++)
        if (write((is_parent ? there : back)[1], &byte, 1) < 0 ||
            read((is_parent ? back : there)[0], &byte, 1) < 0)
            return 1;
    double switched = now();
    madvise(fresh, ROUNDS * page, MADV_NOHUGEPAGE);
    for (int round = 0; is_parent && round < ROUNDS; round++)
        byte = ((volatile char *)fresh)[round * page];
    if (is_parent)
        printf("%f %f\n", (switched - began) / ROUNDS / 2, (now() - switched) / ROUNDS);
}
