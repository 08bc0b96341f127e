/* SPDX-License-Identifier: Apache-2.0 */
#include "control/listener.h"

#include <inttypes.h>
#include <poll.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "control/launcher.h"
#include "control/sockets.h"
#include "core/clock.h"
#include "core/interruptions.h"
#include "core/own_threads.h"
#include "core/recording.h"
#include "core/source.h"

enum { ATTACHED_POLL_MS = 10, PRELOADED_POLL_MS = 1000, BACK_OFF_MS = 100, DISMISS_MS = 1500 };
/* The thread also leaves if a connected xprobe sends nothing for this long, as when it is
 * suspended. */
enum { IDLE_MS = 60000 };

static struct {
    pthread_mutex_t lock;
    bool is_running;
    uint64_t leave_at_ns;
} *state;

/* The listener accepts callers. A caller has connected, and has yet to prove who it is. It then
 * becomes the controller. */
static struct xp_socket listener, caller, controller;
static uint32_t controller_pid, recorder_pid;
static void *marker;
/* Whoever can read the secret could also ptrace the process, and so is let in. */
static struct {
    uint64_t socket_id, secret;
} identity;

struct start {
    int error;
    sem_t done;
};

void xp_listener_init(void) {
    state = xp_process_state(sizeof(*state));
}

void xp_listener_forget(void) {
    xp_socket_close(&listener);
    xp_socket_close(&caller);
    xp_socket_close(&controller);
}

/* Sets how much longer the thread waits before it leaves. */
static void stay_for(int milliseconds) {
    xp_store(&state->leave_at_ns, xp_now_ns() + (uint64_t)milliseconds * 1000000, RELAXED);
}

static struct xp_reply reply_to(const struct xp_request *request) {
    return (struct xp_reply){
        .version = XP_AGENT_VERSION,
        .sequence = request->sequence,
        .code_address = (uintptr_t)reply_to,
        .stays_listening = xp_is_preloaded,
    };
}

/* Carries out one of the controller's requests, or passes it to the source that knows it. */
static void handle_request(const struct xp_request *request, const int *fds,
                           struct xp_reply *reply) {
    if (request->type == XP_REQUEST_ARM) {
        /* A fork that has joined by itself stays in that recording. */
        if (xp_is_recording())
            return xp_reply_with(reply, EBUSY);
        recorder_pid = request->pid;
        xp_forget_invitation();
        xp_process->has_joined = false;
        return xp_reply_with(reply, xp_recording_arm(request, fds));
    }
    if (request->type == XP_REQUEST_INVITE_FORKS && xp_is_recording())
        return xp_accept_invitation((const char *)request->path, (const void *)xp_lifeline);
    XP_FOR_EACH_SOURCE(source) {
        if (source->handle_request && source->handle_request(request, reply))
            return;
    }
    xp_reply_with(reply, EINVAL);
}

/* Answers the controller's next request, or notices that it has hung up. */
static void serve_controller(void) {
    struct xp_request request;
    int fds[] = XP_NO_FDS;
    if (xp_socket_receive(controller, &request, fds) && request.version == XP_AGENT_VERSION) {
        struct xp_reply reply = reply_to(&request);
        handle_request(&request, fds, &reply);
        xp_socket_send(controller, &reply, sizeof(reply));
        stay_for(IDLE_MS);
    } else {
        xp_socket_close(&controller);
        stay_for(0);
    }
    xp_close_fds(fds);
}

/* Returns the xp_status that says whether the caller may become the controller. */
static uint32_t check_claim(const struct xp_request *request, __u64 *other_pid) {
    if (request->version != XP_AGENT_VERSION || request->type != XP_REQUEST_CLAIM)
        return XP_STATUS_WRONG_VERSION;
    if (!xp_socket_peer_is_owner(caller) && request->secret != identity.secret)
        return XP_STATUS_FORBIDDEN;
    if (!controller.inode && (!xp_is_recording() || request->pid == recorder_pid))
        return XP_STATUS_DONE;
    *other_pid = controller.inode ? controller_pid : recorder_pid;
    return XP_STATUS_BUSY;
}

/* Answers the caller's claim, and makes it the controller or hangs up. */
static void answer_caller(void) {
    struct xp_request request;
    if (xp_socket_receive(caller, &request, NULL)) {
        struct xp_reply reply = reply_to(&request);
        reply.status = check_claim(&request, &reply.detail);
        if (reply.status == XP_STATUS_DONE)
            xp_recording_finish(true);
        xp_socket_send(caller, &reply, sizeof(reply));
        if (reply.status == XP_STATUS_DONE) {
            controller = caller;
            controller_pid = request.pid;
            caller.inode = 0;
            stay_for(IDLE_MS);
        }
    }
    xp_socket_close(&caller);
}

/* Publishes the socket's id as the name of a mapping. Only the process's owner and root can read
 * that. Returns 0 or an errno. */
static int announce(void) {
    char name[96];
    snprintf(name, sizeof(name), XP_MARKER_PREFIX ":%d:%" PRIx64 ":%" PRIxPTR, XP_AGENT_VERSION,
             identity.socket_id, (uintptr_t)&identity.secret);
    int fd = (int)syscall(SYS_memfd_create, name, MFD_CLOEXEC);
    if (fd < 0)
        return errno;
    marker = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);
    int error = marker == MAP_FAILED || madvise(marker, 1, MADV_DONTFORK) ? errno : 0;
    close(fd);
    return error;
}

static int open_for_calls(void) {
    xp_listener_forget();
    if (syscall(SYS_getrandom, &identity, sizeof(identity), 0) != sizeof(identity))
        return errno;
    if (!(listener = xp_socket_listen(identity.socket_id)).inode)
        return errno;
    int error = announce();
    if (error)
        xp_socket_close(&listener);
    return error;
}

/* Waits briefly for any of the sockets, and serves those that are ready. */
static void serve_once(void) {
    struct xp_socket *const sockets[] = {&controller, &caller, &listener};
    struct pollfd waiting[3];
    for (int index = 0; index < 3; index++)
        waiting[index] =
            (struct pollfd){sockets[index]->inode ? sockets[index]->fd : -1, POLLIN, 0};
    if (poll(waiting, 3, xp_is_preloaded ? PRELOADED_POLL_MS : ATTACHED_POLL_MS) < 0)
        poll(NULL, 0, BACK_OFF_MS);
    if (controller.inode && (waiting[0].revents || !xp_socket_is_ours(controller)))
        serve_controller();
    if (waiting[1].revents)
        answer_caller();
    if (!xp_socket_is_ours(listener)) {
        listener = xp_socket_listen(identity.socket_id);
    } else if (waiting[2].revents) {
        xp_socket_close(&caller);
        /* If the process is out of descriptors, the listener stays readable, so back off. */
        if (!(caller = xp_socket_accept(listener)).inode)
            poll(NULL, 0, BACK_OFF_MS);
    }
}

/* Closes everything if it is time to leave, and says whether it was. */
static bool close_if_done(void) {
    XP_HOLD(&state->lock);
    bool is_awaited = xp_is_preloaded || xp_now_ns() < xp_load(&state->leave_at_ns, RELAXED);
    if (is_awaited && !xp_program_has_left())
        return false;
    xp_recording_finish(true);
    munmap(marker, 1);
    xp_listener_forget();
    xp_store(&state->is_running, false, RELEASE);
    return true;
}

static void *serve(void *argument) {
    struct start *start = argument;
    xp_own_thread_begin();
    int error = start->error = open_for_calls();
    sem_post(&start->done);
    while (!error && !close_if_done()) {
        serve_once();
        /* xprobe may have died, and the program may not call the agent for a long time. */
        if (!controller.inode && xp_is_preloaded)
            xp_recording_finish(true);
    }
    xp_own_thread_end();
    return NULL;
}

int xp_listener_start(int patience_ms) {
    static struct start start;
    XP_UNINTERRUPTED;
    XP_HOLD(&state->lock);
    stay_for(patience_ms);
    if (state->is_running)
        return 0;
    sem_init(&start.done, 0, 0);
    int error = xp_spawn(serve, &start);
    while (!error && sem_wait(&start.done))
        continue;
    error = error ? error : start.error;
    xp_store(&state->is_running, !error, RELEASE);
    return error;
}

void xp_listener_dismiss(void) {
    stay_for(0);
    for (int ms = 0; !xp_is_preloaded && ms < DISMISS_MS && xp_load(&state->is_running, ACQUIRE);
         ms++)
        xp_sleep_briefly();
}
