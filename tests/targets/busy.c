/* Stays busy in the named way until SIGTERM, checking its own work. Its checksum counts the faults.
 * It makes no system call that the named way does not, since that would be an easy moment. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fenv.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>

#include "target.h"

static volatile sig_atomic_t is_over;
static volatile long faults, signals_seen;
static int feed[2];

static void end(int number) {
    is_over = 1;
}

static void *in_malloc(void *unused) {
    unsigned char *blocks[64] = {0};
    for (unsigned turn = 1; !is_over; turn = turn * 1664525 + 1013904223) {
        unsigned slot = turn >> 26;
        faults += blocks[slot] && blocks[slot][0] != slot;
        free(blocks[slot]);
        (blocks[slot] = malloc(1 + (turn >> 8) % 5000))[0] = slot;
    }
    return unused;
}

static void *in_dlopen(void *unused) {
    while (!is_over) {
        void *library = dlopen("libresolv.so.2", RTLD_NOW);
        faults += !library || dlsym(library, "no such symbol") != NULL;
        for (volatile int pause = 0; pause < 20000; pause++) {
        }
        faults += !dlerror() || dlclose(library);
    }
    return unused;
}

/* Whole numbers, so that the sums are exact. They fill the widest registers that there are. */
typedef double lanes __attribute__((vector_size(64)));

#ifdef __x86_64__
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
static void *in_vectors(void *unused) {
    fesetround(FE_UPWARD);
    while (!is_over) {
        lanes sums[24], step = {1, 2, 3, 4, 5, 6, 7, 8};
        long double extended = 0;
        errno = 1237;
#pragma GCC unroll 24
        for (int index = 0; index < 24; index++)
            sums[index] = step * (double)index;
        for (int turn = 0; turn < 200000; turn++, extended += 1) {
#pragma GCC unroll 24
            for (int index = 0; index < 24; index++)
                sums[index] += step;
        }
#pragma GCC unroll 24
        for (int index = 0; index < 24; index++)
            for (int lane = 0; lane < 8; lane++)
                faults += sums[index][lane] != (200000 + index) * (lane + 1);
        faults +=
            extended != 200000 || *(volatile int *)&errno != 1237 || fegetround() != FE_UPWARD;
    }
    return unused;
}

static void count_signal(int number) {
    signals_seen++;
    for (volatile int pause = 0; pause < 20000; pause++) {
    }
}

/* A handler keeps interrupting malloc. Real-time signals queue, so each one must arrive. */
static void *in_signals(void *unused) {
    static char spare_stack[1 << 16];
    stack_t before = {spare_stack, 0, sizeof(spare_stack)}, after;
    sigset_t blocked, mask;
    sigaltstack(&before, NULL);
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR2);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGRTMIN, count_signal);
    pid_t parent = getpid();
    if (fork() == 0) {
        long sent = 0;
        for (struct pollfd told = {feed[0], POLLIN}; !poll(&told, 1, 0) && getppid() == parent;
             usleep(200))
            sent += sigqueue(parent, SIGRTMIN, (union sigval){0}) == 0;
        _exit(sent % 251);
    }
    in_malloc(NULL);
    int status;
    faults += write(feed[1], "", 1) != 1 || wait(&status) < 0;
    faults += WEXITSTATUS(status) != signals_seen % 251;
    sigaltstack(NULL, &after);
    sigprocmask(SIG_BLOCK, NULL, &mask);
    faults +=
        after.ss_sp != spare_stack || !sigismember(&mask, SIGUSR2) || sigismember(&mask, SIGUSR1);
    return unused;
}

/* Each of these is ended only by SIGTERM, which must still interrupt it. */
#define BLOCKED_IN(name, call)                                                                     \
    static void *name(void *unused) {                                                              \
        faults += (call) != -1 || errno != EINTR || !is_over;                                      \
        return unused;                                                                             \
    }
BLOCKED_IN(in_read, read(feed[0], &(char){0}, 1))
BLOCKED_IN(in_pause, pause())
BLOCKED_IN(in_poll, poll(NULL, 0, 600000))
BLOCKED_IN(in_epoll, epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1))

/* Says how long it has slept, which is too little if the sleep was made again from its start. */
static void *in_sleep(void *unused) {
    struct timespec left;
    faults += nanosleep(&(struct timespec){600}, &left) != -1 || !is_over;
    printf("%.3f\n", 600 - left.tv_sec - left.tv_nsec / 1e9);
    return unused;
}

static void *in_memcpy(void *unused) {
    enum { SIZE = 32 << 20 };
    char *volatile from = memset(malloc(SIZE), 7, SIZE), *volatile to = malloc(SIZE);
    while (!is_over)
        faults += ((char *)memcpy(to, from, SIZE))[SIZE - 1] != 7;
    return unused;
}

static void *in_fork(void *unused) {
    for (int status; !is_over; faults += status != 0) {
        pid_t child = fork();
        if (child == 0)
            _exit(!dlopen("libresolv.so.2", RTLD_NOW));
        while (waitpid(child, &status, 0) < 0) {
        }
    }
    return unused;
}

static void *in_threads(void *unused) {
    void *(*const bodies[])(void *) = {in_malloc, in_dlopen, in_vectors};
    pthread_t threads[3];
    for (int index = 0; index < 3; index++)
        pthread_create(&threads[index], NULL, bodies[index], NULL);
    in_malloc(NULL);
    for (int index = 0; index < 3; index++)
        pthread_join(threads[index], NULL);
    return unused;
}

static void spin(void) {
    while (!is_over) {
    }
}

/* There is never a safe moment: the stack is small, and has a neighbour. */
static void *in_coroutine(void *unused) {
    enum { SIZE = 16 << 10 };
    static ucontext_t caller, coroutine;
    char *memory = memset(malloc(2 * SIZE), 7, 2 * SIZE);
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){memory + SIZE, 0, SIZE};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, spin, 0);
    swapcontext(&caller, &coroutine);
    for (int index = 0; index < SIZE; index++)
        faults += memory[index] != 7;
    return unused;
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void *(*body)(void *);
    } ways[] = {
        {"malloc", in_malloc},       {"dlopen", in_dlopen}, {"vectors", in_vectors},
        {"signals", in_signals},     {"read", in_read},     {"pause", in_pause},
        {"poll", in_poll},           {"epoll", in_epoll},   {"sleep", in_sleep},
        {"memcpy", in_memcpy},       {"fork", in_fork},     {"threads", in_threads},
        {"coroutine", in_coroutine},
    };
    size_t way = 0;
    while (strcmp(ways[way].name, arguments[1]))
        way++;
    faults += pipe(feed) + sigaction(SIGTERM, &(struct sigaction){.sa_handler = end}, NULL);
    say("ready");
    ways[way].body(NULL);
    return done(faults);
}
