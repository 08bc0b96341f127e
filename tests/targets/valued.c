/* Passes known values to functions, a USDT probe and syscalls. Each word of the command line
 * names a step. */
#define _GNU_SOURCE
#include "target.h"
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sdt.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

enum { ROUNDS = 53, PAGE = 4096 };

struct job {
    long id;
    short priority;
    const char *name;
    struct job *next;
};

struct sample {
    _Bool is_odd;
    int skipped : 5, bits : 3;
    char tag[4], after[4];
    float single;
    double wide;
};

static const char *const NAMES[] = {"GET", "SET", "a name of more than sixteen bytes", ""};
static volatile long sink;

PROBED long leaf(long number, const char *name, struct job *job) {
    return 3 * number;
}

/* It overwrites its arguments, those on the stack included, before it returns. */
PROBED long many(long a, long b, long c, long d, long e, long f, long g, long h, long ninth,
                 const char *tenth) {
    *(volatile long *)&ninth = leaf(a, NAMES[0], NULL) * 0;
    *(const char *volatile *)&tenth = "overwritten";
    return a % 4 + ninth;
}

/* Its result leaves out the last byte that it wrote. */
PROBED long fill(char *buffer, long round, struct job *job) {
    return round % 10 == 9 ? -1 : sprintf(buffer, "filled %ld", round) - 1;
}

PROBED long shared_tail(long number) {
    sink = number;
    return number + 1000;
}

PROBED long direct(long number) {
    sink = leaf(0, NAMES[0], NULL);
    return shared_tail(2 * number);
}

PROBED long indirect(long number, long (*next)(long)) {
    return number % 2 ? next(number) : -number;
}

/* The call at depth 3 sleeps, so it and those around it are slow. */
PROBED long nested(long depth, const char *name) {
    if (depth == 3)
        nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    return depth ? nested(depth - 1, NAMES[depth % 4]) + (sink = 1) : 0;
}

PROBED void text(const char *chars, long length) {
    sink = length;
}

PROBED void measured(struct sample *sample) {
    sink = sample->skipped;
}

/* Its first argument is gone by the first instruction that the kernel could emulate. */
long clobbering(long number);
#if defined(__x86_64__)
__asm__(".text; .globl clobbering; .type clobbering, %function\n"
        "clobbering: mov %rdi, %rax; xor %edi, %edi; push %rbp; pop %rbp; ret\n"
        ".size clobbering, . - clobbering");
#else
PROBED long clobbering(long number) {
    return number;
}
#endif

static void call_functions(void) {
    struct job first = {1};
    for (long round = 0; round < ROUNDS; round++) {
        struct job last = {round + 500}, job = {round + 100, -round, NAMES[round % 4], &last};
        char buffer[32] = "empty";
        leaf(round - 7, NAMES[round % 4], &job);
        fill(buffer, round, &first);
        clobbering(round + 1);
        STAP_PROBE3(valued, job, (int)-round, NAMES[round % 4], &job);
    }
}

static void call_with_stack_arguments(void) {
    for (long round = 0; round < ROUNDS; round++)
        many(round, 0, 0, 0, 0, 0, 0, 0, round + 900, "tenth");
}

static void pass_typed_fields(void) {
    for (int round = 0; round < ROUNDS; round++)
        measured(&(struct sample){round % 2, -1, round % 8 - 4, "full", "end", 0.1f, round / 3.0});
}

static void make_tail_calls(void) {
    for (long round = 0; round < ROUNDS; round++) {
        direct(round);
        indirect(round, shared_tail);
    }
}

static void pass_awkward_texts(void) {
    static char large[3000];
    char *pages = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(pages + PAGE, PAGE);
    text(strcpy(pages + PAGE - 5, "edge"), 4);
    text(pages + PAGE, 4);
    text(NULL, 4);
    text(memcpy(large, "a\0\"\xff\n", 6), 5);
    text(memset(large, 'x', 1024), 1024);
    text(memset(large, 'y', 1025), 1025);
    memcpy(large + 1022, "€ and more", 13);
    text(large, 1034);
}

/* Returns a path in a page that this process has never touched. */
static const char *untouched_path(void) {
    int file = memfd_create("path", 0);
    if (write(file, "/nowhere/untouched", 19) != 19)
        abort();
    return mmap(NULL, PAGE, PROT_READ, MAP_SHARED, file, 0);
}

static void make_syscalls(void) {
    int ends[2];
    if (pipe(ends))
        abort();
    for (long round = 0; round < ROUNDS; round++) {
        char sent[32], received[32] = "not yet";
        syscall(SYS_write, ends[1], sent, sprintf(sent, "message %ld", round));
        syscall(SYS_read, ends[0], received, sizeof(received));
    }
    syscall(SYS_faccessat, AT_FDCWD, untouched_path(), F_OK);
    syscall(SYS_faccessat, AT_FDCWD, (char *)-4096, F_OK);
}

static void *pass_numbers_and_their_digits(void *first) {
    char digits[32];
    for (long number = (long)first; number < (long)first + 3001; number++) {
        sprintf(digits, "%ld", number);
        leaf(number, digits, NULL);
    }
    return NULL;
}

static void call_in_threads(void) {
    pthread_t threads[11];
    for (long index = 0; index < 11; index++)
        pthread_create(&threads[index], NULL, pass_numbers_and_their_digits,
                       (void *)(index * 3001));
    for (long index = 0; index < 11; index++)
        pthread_join(threads[index], NULL);
}

static void call_in_a_child(void) {
    if (!fork()) {
        char name[] = "child";
        leaf(4242, name, NULL);
        _exit(0);
    }
    wait(NULL);
}

int main(int count, char **steps) {
    /* This brings the names into memory. */
    for (int index = 0; index < 4; index++)
        sink = strlen(((const char *volatile *)NAMES)[index]);
    await_start();
    for (int at = 1; at < count; at++) {
        if (!strcmp(steps[at], "functions"))
            call_functions();
        else if (!strcmp(steps[at], "stack"))
            call_with_stack_arguments();
        else if (!strcmp(steps[at], "tails"))
            make_tail_calls();
        else if (!strcmp(steps[at], "texts"))
            pass_awkward_texts();
        else if (!strcmp(steps[at], "syscalls"))
            make_syscalls();
        else if (!strcmp(steps[at], "child"))
            call_in_a_child();
        else if (!strcmp(steps[at], "nested"))
            nested(5, "outermost");
        else if (!strcmp(steps[at], "typed"))
            pass_typed_fields();
        else if (!strcmp(steps[at], "deep"))
            nested(30011, "outermost");
        else if (!strcmp(steps[at], "threads"))
            call_in_threads();
    }
    return done(ROUNDS);
}
