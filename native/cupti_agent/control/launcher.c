/* SPDX-License-Identifier: Apache-2.0 */
#include "control/launcher.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "core/interruptions.h"

enum { SOCKET_ID, OWN_PROOF, THEIR_PROOF, SECCOMP_FILTERS, FIELDS };
enum { VALUE_BYTES = 12 };
enum { PATIENCE_MS = 3000, INVITED_PATIENCE_MS = 1000, CUPTI_PATIENCE_MS = 15000, SLICE_MS = 20 };

/* Holds the address at which forks are to call an xprobe that has attached, and that xprobe's
 * lifeline. A fork inherits both from its parent. */
static struct {
    uint64_t fields[FIELDS];
    const struct xp_lifeline_page *lifeline;
} invitation;

/* Parses the digits at the start of `text`. */
static uint64_t number_at(const char *text, unsigned base) {
    static const char digits[] = "0123456789abcdef";
    uint64_t value = 0;
    for (const char *digit; text && *text && (digit = strchr(digits, *text)); text++)
        value = value * base + (uint64_t)(digit - digits);
    return value;
}

/* Parses an address, which is written as XP_LAUNCH_VARIABLE is. */
static void read_fields(const char *text, uint64_t fields[FIELDS]) {
    for (int index = 0; index < FIELDS && text; index++) {
        xp_store(&fields[index], number_at(text, 16), RELAXED);
        if ((text = strchr(text, ':')))
            text++;
    }
}

void xp_accept_invitation(const char *address, const struct xp_lifeline_page *lifeline) {
    read_fields(address, invitation.fields);
    xp_store(&invitation.lifeline, lifeline, RELEASE);
}

void xp_forget_invitation(void) {
    xp_store(&invitation.lifeline, NULL, RELEASE);
}

bool xp_is_invited(void) {
    const struct xp_lifeline_page *lifeline = xp_load(&invitation.lifeline, ACQUIRE);
    return lifeline && xp_load(&lifeline->holder, RELAXED) & FUTEX_TID_MASK;
}

/* Returns a field of the launcher's address. The variable is read only once, since the program may
 * clear its environment before it forks. */
static uint64_t field(int index) {
    static uint64_t fields[FIELDS];
    static bool is_read;
    if (xp_is_invited())
        return xp_load(&invitation.fields[index], RELAXED);
    if (!xp_load(&is_read, ACQUIRE)) {
        read_fields(secure_getenv(XP_LAUNCH_VARIABLE), fields);
        xp_store(&is_read, true, RELEASE);
    }
    return xp_load(&fields[index], RELAXED);
}

/* Copies the start of what follows `key` in a file of /proc, or nothing if the key is absent.
 * Returns false if the file cannot be opened. It makes only system calls that loading a library
 * makes too. */
static bool read_value(const char *path, const char *key, char value[VALUE_BYTES]) {
    long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC), size;
    size_t matched = 0, copied = 0;
    char piece[2048];
    memset(value, 0, VALUE_BYTES);
    if (fd < 0)
        return false;
    while (copied < VALUE_BYTES - 1 && (size = syscall(SYS_read, fd, piece, sizeof(piece))) > 0) {
        for (long at = 0; at < size && copied < VALUE_BYTES - 1; at++) {
            if (!key[matched])
                value[copied++] = piece[at];
            else if (piece[at] == key[matched])
                matched++;
            else
                matched = piece[at] == key[0];
        }
    }
    syscall(SYS_close, fd);
    return true;
}

bool xp_may_be_sandboxed(void) {
    char filters[VALUE_BYTES];
    if (!field(SOCKET_ID))
        return false;
    return !read_value("/proc/thread-self/status", "\nSeccomp_filters:\t", filters) ||
           number_at(filters, 10) > field(SECCOMP_FILTERS);
}

bool xp_launcher_is_listening(void) {
    if (!field(SOCKET_ID))
        return false;
    XP_UNINTERRUPTED;
    struct xp_socket socket = xp_socket_connect(field(SOCKET_ID));
    bool is_listening = socket.inode;
    xp_socket_close(&socket);
    return is_listening;
}

static bool is_stopped(pid_t pid) {
    char path[32], state[VALUE_BYTES];
    snprintf(path, sizeof(path), "/proc/%d/status", pid);
    read_value(path, "\nState:\t", state);
    return state[0] == 'T' || state[0] == 't';
}

static uint64_t ns_on(clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Says whether xprobe has stopped renewing its promise to answer. This works where is_stopped does
 * not: across PID namespaces, and for a frozen cgroup. */
static bool has_promise_run_out(void) {
    const struct xp_lifeline_page *lifeline = xp_load(&invitation.lifeline, ACQUIRE);
    return xp_is_invited() && lifeline &&
           ns_on(CLOCK_REALTIME) > xp_load(&lifeline->answers_until_ns, RELAXED);
}

static int patience_ms_for(uint32_t type) {
    if (xp_is_invited())
        return INVITED_PATIENCE_MS;
    return type == XP_REQUEST_JOIN ? PATIENCE_MS : CUPTI_PATIENCE_MS;
}

/* Waits until the answer can be read. The program is held up meanwhile, so this gives up as soon as
 * xprobe is seen to be suspended. */
static bool await_answer(struct xp_socket socket, int patience_ms) {
    struct pollfd waiting = {socket.fd, POLLIN, 0};
    pid_t launcher = xp_socket_peer(socket).pid;
    for (; patience_ms > 0 && !has_promise_run_out() && !is_stopped(launcher);
         patience_ms -= SLICE_MS)
        if (poll(&waiting, 1, SLICE_MS) > 0)
            return true;
    return false;
}

bool xp_launcher_ask(uint32_t type, struct xp_request *answer, int fds[XP_REQUEST_FDS]) {
    if (!field(SOCKET_ID))
        return false;
    XP_UNINTERRUPTED;
    struct xp_socket socket = xp_socket_connect(field(SOCKET_ID));
    *answer = (struct xp_request){.version = XP_AGENT_VERSION,
                                  .type = type,
                                  .secret = field(OWN_PROOF),
                                  .called_ns = ns_on(CLOCK_MONOTONIC)};
    bool is_answered = xp_socket_send(socket, answer, sizeof(*answer)) &&
                       await_answer(socket, patience_ms_for(type)) &&
                       xp_socket_receive(socket, answer, fds);
    xp_socket_close(&socket);
    return is_answered && answer->secret == field(THEIR_PROOF);
}
