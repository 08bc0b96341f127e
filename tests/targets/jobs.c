/* Calls functions whose parameters and fields have many types. Link it with jobs_queue.c. */
#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#include "target.h"

#ifdef __clang__
#undef PROBED
#define PROBED __attribute__((noinline))
#endif

typedef enum { FAILED = -3, QUEUED = 7 } state_t;
struct point {
    int x, y;
};
struct wide {
    long a, b, c;
};
struct job {
    uint64_t id;
    const char *name;
    char tag[4];
    int16_t priority;
    bool is_urgent;
    state_t state;
    unsigned retries : 3;
    int delta : 11;
    union {
        float load;
        uint32_t load_bits;
    };
    double weight;
    struct point corners[2];
    short grid[2][3];
    struct job *next;
    char note[];
};
/* jobs_queue.c defines the first. It and jobs_other.c differ on the second. None has the third. */
struct queue;
struct clash;
struct opaque;
struct queue *the_queue(void);

volatile long sum;

PROBED int submit(struct job *job, int count, const char *label) {
    sum += job->id + count + label[0];
    return -count;
}

PROBED void drain(struct queue *queue, struct clash *clash, struct opaque *opaque) {
    sum += (queue != NULL) + (clash != NULL) + (opaque != NULL);
}

PROBED struct wide mixed(double ratio, struct point at, struct wide wide, short last) {
    return (struct wide){ratio + at.x + at.y, wide.c, last};
}

PROBED double many(long a, long b, long c, long d, long e, long f, long g, long h, signed char i) {
    return a + b + c + d + e + f + g + h + i;
}

/* The first line changes one parameter before any instruction has run. */
PROBED long overwrite(long first, long second) {
    first = second;
    return sum += first;
}

/* gcc makes a clone without the first two parameters. clang drops them and keeps the name. */
static __attribute__((noinline)) long trimmed(long unused, long fixed, long kept) {
    return sum += fixed * kept;
}

/* gcc passes the field in place of the pointer. */
static __attribute__((noinline)) long split(const struct point *at, long extra) {
    return at->y * extra;
}

/* DWARF gives this union a size and no members. */
PROBED void reach(__CONST_SOCKADDR_ARG address, int port) {
    sum += port;
}

/* gcc finds these two alike, and gives the second no address in DWARF. */
__attribute__((used)) long twin(struct point *left) {
    return 3 * left->x;
}

__attribute__((used)) long other_twin(struct point *right) {
    return 3 * right->x;
}

#ifdef __x86_64__
PROBED __attribute__((ms_abi)) long foreign(long first, long second) {
    say("");
    return sum += first * second;
}
#endif

int main(void) {
    static struct job next = {.id = 99, .name = "next"};
    static struct job job = {
        .id = UINT64_MAX - 1,
        .name = "resize",
        .tag = {'f', 'u', 'l', 'l'},
        .priority = -300,
        .is_urgent = true,
        .state = FAILED,
        .retries = 5,
        .delta = -700,
        .load = 0.25,
        .weight = -1.5,
        .corners = {{1, 2}, {3, -4}},
        .grid = {{1, 2, 3}, {4, 5, 6}},
        .next = &next,
    };
    struct point *volatile corner = job.corners;
    volatile long seven = 7;
    await_start();
    for (int turn = 0; turn < 13; turn++) {
        submit(&job, 41, "batch");
        drain(the_queue(), NULL, NULL);
        sum += mixed(0.5, (struct point){-5, 6}, (struct wide){7, 8, 9}, -10).a;
        sum += many(1, 2, 3, 4, 5, 6, 7, 8, -9);
        sum += overwrite(21, 22) % 2 + trimmed(turn, 3, seven) % 2 + split(corner, seven) % 2;
    }
    return done(job.priority);
}
