/* Makes children in every way, each of which calls `work` and getppid from its first moment. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

#include "target.h"

extern char **environ;
static char *program;

PROBED long work(long value) {
    return value * 3 + 1;
}

static void repeat(long times) {
    for (long call = 0; call < times; call++) {
        work(call);
        syscall(SYS_getppid);
    }
}

PROBED void spin(long milliseconds) {
    while (clock() < milliseconds * (CLOCKS_PER_SEC / 1000))
        for (volatile int turn = 0; turn < 1000000; turn++) {
        }
}

static int status_of(pid_t child, int options) {
    int status = -1;
    return waitpid(child, &status, options) == child ? status : -1;
}

/* Returns once the process is asleep in a syscall, or cannot be looked at. */
static void await_sleep(pid_t pid) {
    char path[32], state = 0;
    sprintf(path, "/proc/%d/stat", pid);
    for (FILE *stat; state != 'S' && (stat = fopen(path, "r")); fclose(stat))
        if (fscanf(stat, "%*d (%*[^)]) %c", &state) != 1)
            state = 'S';
}

static pid_t make_child(const char *way, char *count) {
    char *again[] = {program, count, NULL};
    long times = atol(count);
    pid_t child = 0;
    /* The child must not ask for its parent, as the tests count the calls of getppid. */
    pid_t parent = strcmp(way, "poll") ? 0 : getpid();
    if (!strcmp(way, "spawn"))
        return posix_spawn(&child, program, NULL, NULL, again, environ) ? -1 : child;
    if (!strcmp(way, "vfork")) {
        if ((child = vfork()))
            return child;
        repeat(times);
        _exit(0);
    }
    if ((child = fork()))
        return child;
    if (!strcmp(way, "exec"))
        execv(program, again);
    if (!strcmp(way, "grandchild"))
        _exit(status_of(make_child("fork", count), 0));
    if (!strcmp(way, "stop"))
        raise(SIGSTOP);
    if (!strcmp(way, "traced") && ptrace(PTRACE_TRACEME, 0, 0, 0))
        _exit(1);
    if (!strcmp(way, "poll"))
        await_sleep(parent);
    if (!strcmp(way, "spin"))
        spin(times), _exit(0);
    repeat(times);
    if (!strcmp(way, "crash"))
        raise(SIGKILL);
    _exit(0);
}

static void *fork_in_thread(void *count) {
    return (void *)(long)make_child("fork", count);
}

/* Each line is `WAY COUNT`. The answer is the child's pid and its wait status. */
int main(int argc, char **argv) {
    program = argv[0];
    if (argc > 1)
        return repeat(atol(argv[1])), 0;
    say("ready");
    char way[32], count[32];
    while (scanf("%31s %31s", way, count) == 2) {
        void *made = NULL;
        pthread_t thread;
        if (!strcmp(way, "self")) {
            repeat(atol(count));
            say("0 0");
            continue;
        }
        if (!strcmp(way, "thread") && !pthread_create(&thread, NULL, fork_in_thread, count))
            pthread_join(thread, &made);
        pid_t child = made ? (pid_t)(long)made : make_child(way, count);
        if (!strcmp(way, "stop") && WIFSTOPPED(status_of(child, WUNTRACED)))
            kill(child, SIGCONT);
        /* The child's end sends an ignored SIGCHLD, which must not cut this wait short. */
        struct epoll_event event;
        if (!strcmp(way, "poll") && epoll_wait(epoll_create1(0), &event, 1, 100))
            return 1;
        printf("%d %d\n", child, status_of(child, 0));
        fflush(stdout);
    }
    return done(0);
}
