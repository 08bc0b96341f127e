/* SPDX-License-Identifier: Apache-2.0 */
/* Ends an analysis from a signal handler. Python runs its own handlers only between bytecodes, and
 * one call into DuckDB or a parser can last minutes. src/xprobe/quick_exit.py is the interface.
 *
 * The handlers use nothing but system calls, since they may have interrupted malloc. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define XP_EXPORT __attribute__((visibility("default")))

enum { MOST_PATHS = 8, DEEPEST_FOLDER = 4, MOST_REMOVAL_PASSES = 100 };

struct report {
    const char *to_stdout, *to_stderr;
};

/* Python sets these, and owns the strings. */
XP_EXPORT struct report xp_interrupted, xp_out_of_memory;
XP_EXPORT const char *xp_temporary_paths[MOST_PATHS];
XP_EXPORT volatile sig_atomic_t xp_has_printed_result;
/* This is the pid of a launched command that is still running, or 0. */
XP_EXPORT volatile sig_atomic_t xp_command_pid;

static const int STOPS[] = {SIGINT, SIGTERM, SIGHUP};
/* Libraries die of these signals when an allocation fails where they cannot report it. */
static const int CRASHES[] = {SIGABRT, SIGSEGV, SIGBUS};
static struct sigaction earlier_actions[NSIG];
static bool is_handled[NSIG];
static pid_t owner;
static int error_fd = STDERR_FILENO;
static rlim_t memory_limit;
static volatile sig_atomic_t is_ending, is_out_of_memory;

static void remove_tree(int parent, const char *name, int depth) {
    if (!unlinkat(parent, name, 0) || depth > DEEPEST_FOLDER)
        return;
    int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (folder < 0)
        return;
    /* Other threads may still be making files. */
    for (int pass = 0; pass < MOST_REMOVAL_PASSES; pass++) {
        _Alignas(struct dirent64) char entries[4096];
        for (ssize_t size; (size = getdents64(folder, entries, sizeof(entries))) > 0;) {
            for (ssize_t at = 0; at < size;) {
                const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
                if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."))
                    remove_tree(folder, entry->d_name, depth + 1);
                at += entry->d_reclen;
            }
        }
        if (!unlinkat(parent, name, AT_REMOVEDIR) || errno != ENOTEMPTY)
            break;
        lseek(folder, 0, SEEK_SET);
    }
    close(folder);
}

/* Writes the text, unless the descriptor stays blocked for 0.1 s. A pipe that nobody reads must not
 * keep xprobe from ending. */
static void write_unless_blocked(int fd, const char *text) {
    struct pollfd output = {.fd = fd, .events = POLLOUT};
    if (text && poll(&output, 1, 100) > 0)
        (void)!write(fd, text, strlen(text));
}

/* Removes the temporary files, prints the report, waits for any launched command, and exits. */
static _Noreturn void finish(const struct report *report) {
    for (int at = 0; at < MOST_PATHS; at++)
        if (xp_temporary_paths[at])
            remove_tree(AT_FDCWD, xp_temporary_paths[at], 0);
    if (!xp_has_printed_result)
        write_unless_blocked(STDOUT_FILENO, report->to_stdout);
    write_unless_blocked(error_fd, report->to_stderr);
    while (xp_command_pid && waitpid(xp_command_pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    _exit(1);
}

static void on_stop(int number, siginfo_t *info, void *context) {
    (void)context;
    if (getpid() != owner)
        _exit(1);
    /* Ctrl-C has reached the command already, and what xprobe sends itself is not meant for it. */
    bool is_ctrl_c = number == SIGINT && info->si_code == SI_KERNEL;
    if (xp_command_pid && !is_ctrl_c && info->si_pid != owner)
        kill(xp_command_pid, number);
    /* The main thread must be the one to finish, or it would report that its files have gone. */
    if (gettid() != owner) {
        tgkill(owner, owner, number);
    } else if (!is_ending) {
        is_ending = true;
        finish(is_out_of_memory ? &xp_out_of_memory : &xp_interrupted);
    }
}

/* Says whether less than half of the address space limit is free in one piece. */
static bool is_short_of_memory(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return mmap(NULL, memory_limit / 2, PROT_NONE, flags, -1, 0) == MAP_FAILED;
}

/* Reports a crash as a lack of memory if that is likely, and otherwise lets it take its course. */
static void on_crash(int number, siginfo_t *info, void *context) {
    (void)info, (void)context;
    if (getpid() != owner || !(is_out_of_memory || is_short_of_memory())) {
        sigaction(number, &earlier_actions[number], NULL);
        raise(number);
        return;
    }
    is_out_of_memory = true;
    if (gettid() == owner || !is_handled[SIGTERM]) {
        is_ending = true;
        finish(&xp_out_of_memory);
    }
    tgkill(owner, owner, SIGTERM);
    for (;;)
        pause();
}

static void handle(int number, void (*handler)(int, siginfo_t *, void *)) {
    /* While xprobe waits for the command, further signals are passed on too. */
    struct sigaction action = {.sa_sigaction = handler,
                               .sa_flags = SA_SIGINFO | SA_NODEFER | SA_RESTART};
    if (!is_handled[number])
        is_handled[number] = !sigaction(number, &action, &earlier_actions[number]);
}

/* Makes SIGINT, SIGTERM and SIGHUP end xprobe at once. Under nohup, SIGHUP stays ignored. */
XP_EXPORT void xp_quick_exit_enable(void) {
    owner = getpid();
    struct sigaction hangup;
    bool is_under_nohup = !sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler == SIG_IGN;
    for (size_t at = 0; at < sizeof(STOPS) / sizeof(*STOPS); at++)
        if (STOPS[at] != SIGHUP || !is_under_nohup)
            handle(STOPS[at], on_stop);
}

/* Handles crashes, if xprobe's address space is limited. The handlers stay through a recording
 * too, because a recording is made to survive xprobe's sudden death. */
XP_EXPORT void xp_quick_exit_catch_crashes(void) {
    owner = getpid();
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) || limit.rlim_cur == RLIM_INFINITY)
        return;
    memory_limit = limit.rlim_cur;
    /* Standard error is redirected while bcc compiles. */
    int copy = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    error_fd = copy < 0 ? STDERR_FILENO : copy;
    for (size_t at = 0; at < sizeof(CRASHES) / sizeof(*CRASHES); at++)
        handle(CRASHES[at], on_crash);
}

XP_EXPORT void xp_quick_exit_disable(void) {
    for (size_t at = 0; at < sizeof(STOPS) / sizeof(*STOPS); at++) {
        if (is_handled[STOPS[at]])
            sigaction(STOPS[at], &earlier_actions[STOPS[at]], NULL);
        is_handled[STOPS[at]] = false;
    }
    xp_command_pid = 0;
}
