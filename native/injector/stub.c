/* SPDX-License-Identifier: Apache-2.0 */
/* Loads the agent, on a thread that xprobe has borrowed from the target. xprobe copies .text into
 * the unused end of a page of the target's code, so the file must have no data, and call out only
 * by xp_stub_calls.
 *
 * One write of registers sends the thread here, and it finds its own way back through a signal
 * frame. Nothing depends on xprobe from then on, so xprobe may die at any moment. */
#include "stub.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define CALL(name, result, ...) ((result (*)(__VA_ARGS__))calls->name)

/* These limit how long each thread waits. A nap lasts 0.2 ms. */
enum { MOST_BORROWER_NAPS = 250, MOST_LOADER_NAPS = 25000 };

__asm__(".text\n.balign 8\n.type xp_stub_calls, %object\nxp_stub_calls: .zero 80\n");
_Static_assert(sizeof(struct xp_stub_calls) == 80, "the room reserved above");

#ifdef __x86_64__

__attribute__((noinline)) static long system_call(long a, long b, long c, long d, long number) {
    register long fourth __asm__("r10") = d;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(fourth)
                     : "rcx", "r11", "memory");
    return number;
}

static inline const struct xp_stub_calls *own_calls(void) {
    const struct xp_stub_calls *calls;
    __asm__("lea xp_stub_calls(%%rip), %0" : "=r"(calls));
    return calls;
}

static inline void resume_from(__u64 frame) {
    __asm__ volatile("mov %0, %%rsp; syscall" : : "r"(frame), "a"(SYS_rt_sigreturn) : "memory");
}

#else

__attribute__((noinline)) static long system_call(long a, long b, long c, long d, long number) {
    register long x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d, x8 __asm__("x8") = number;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x8) : "memory");
    return x0;
}

static inline const struct xp_stub_calls *own_calls(void) {
    const struct xp_stub_calls *calls;
    __asm__("adr %0, xp_stub_calls" : "=r"(calls));
    return calls;
}

static inline void resume_from(__u64 frame) {
    register long x8 __asm__("x8") = SYS_rt_sigreturn;
    __asm__ volatile("mov sp, %0; svc 0" : : "r"(frame), "r"(x8) : "memory");
}

#endif

/* Sleeps by ppoll, because nanosleep would make the kernel forget how much is left of the thread's
 * own interrupted sleep. */
__attribute__((noinline)) static void nap(void) {
    volatile long time[2];
    time[0] = 0;
    time[1] = 200000;
    system_call(0, 0, (long)time, 0, SYS_ppoll);
}

static inline long length_of(const volatile char *text) {
    long length = 0;
    while (text[length])
        length++;
    return length;
}

/* Loads and starts the agent. It runs on a new thread, which holds no lock and so can always
 * dlopen. It tries each path in turn; the first finds only an agent that is loaded already. */
void *xp_stub_load(long memfd) {
    const struct xp_stub_calls *calls = own_calls();
    char paths[XP_TRANSFER_PATHS_BYTES], answer = ENOENT + 1;
    void *library = NULL;
    paths[0] = 0;
    for (int naps = 0; naps < MOST_LOADER_NAPS; naps++, nap())
        if (system_call(memfd, (long)paths, sizeof(paths), XP_TRANSFER_PATHS, SYS_pread64))
            break;
    for (char *path = paths; *path && !library; path += length_of(path) + 1)
        library =
            CALL(dlopen, void *, char *, int)(path, RTLD_NOW | (path == paths ? RTLD_NOLOAD : 0));
    int (*start)(void) =
        library ? CALL(dlsym, void *, void *, const void *)(library, calls->entry_point) : NULL;
    const char *message = CALL(dlerror, char *, void)();
    if (start)
        answer = (char)(start() + 1);
    else if (message)
        system_call(memfd, (long)message, length_of(message), XP_TRANSFER_ANSWER + 1, SYS_pwrite64);
    system_call(memfd, (long)&answer, 1, XP_TRANSFER_ANSWER, SYS_pwrite64);
    system_call(memfd, 0, 0, 0, SYS_close);
    return NULL;
}

/* Makes the memfd, starts the loading thread, and waits for it. Waiting keeps a single-threaded
 * program from forking in the middle of the dlopen. The wait is bounded, because this very thread
 * may hold the loader's lock. */
static inline void load_agent(volatile struct xp_stub_job *job) {
    const struct xp_stub_calls *calls = own_calls();
    long memfd = system_call((long)job->memfd_name, MFD_CLOEXEC, 0, 0, SYS_memfd_create), thread;
    int error = memfd < 0 ? (int)-memfd
                          : CALL(pthread_create, int, long *, void *, __u64,
                                 long)(&thread, NULL, job->loader, memfd);
    job->memfd_report = error ? -error : memfd + 1;
    if (error) {
        system_call(memfd, 0, 0, 0, SYS_close);
        return;
    }
    for (int naps = 0; naps < MOST_BORROWER_NAPS; naps++, nap())
        if (!CALL(pthread_tryjoin_np, int, long, void *)(thread, NULL))
            return;
    CALL(pthread_detach, int, long)(thread);
}

/* Says whether a pending signal would have interrupted the thread's system call. */
static inline int has_interrupting_signal(const struct xp_stub_job *job) {
    struct {
        __u64 handler, flags, restorer, mask;
    } action;
    __u64 pending;
    system_call((long)&pending, sizeof(pending), 0, 0, SYS_rt_sigpending);
    pending &= ~job->signal_mask;
    for (long number = 1; pending; number++, pending >>= 1)
        if (pending & 1 &&
            !system_call(number, 0, (long)&action, sizeof(pending), SYS_rt_sigaction) &&
            action.handler > (__u64)SIG_IGN &&
            !(action.flags & SA_RESTART && job->interruption == XP_INTERRUPTED_UNLESS_RESTARTED))
            return 1;
    return 0;
}

/* Finishes the thread's system call as the kernel would have. Left as it is, the frame restarts the
 * call. That is wrong if a signal should interrupt it, or if only part of its timeout is left. */
static inline void finish_call(const struct xp_stub_job *job) {
    long result = -EINTR;
    if (!has_interrupting_signal(job)) {
        if (job->interruption != XP_INTERRUPTED_OR_CONTINUED)
            return;
        system_call(SIG_SETMASK, (long)&job->signal_mask, 0, sizeof(__u64), SYS_rt_sigprocmask);
        result = system_call(0, 0, 0, 0, SYS_restart_syscall);
    }
    *(long *)job->result = result;
    *(__u64 *)job->pc = job->pc_after_call;
}

/* Runs one injection. The borrowed thread starts here, and leaves by the signal frame, with its
 * errno and signals as before. */
void xp_stub_borrow(struct xp_stub_job *job) {
    const struct xp_stub_calls *calls = own_calls();
    /* glibc's signal for setuid must get through, or the thread that sent it would hold a lock. */
    __u64 all_but_setuid = ~((__u64)1 << 32);
    system_call(SIG_SETMASK, (long)&all_but_setuid, 0, sizeof(__u64), SYS_rt_sigprocmask);
    system_call(0, (long)job->signal_stack, 0, 0, SYS_sigaltstack);
    int *error_number = CALL(errno_location, int *, void)(), kept = *error_number;
    load_agent(job);
    *error_number = kept;
    if (job->interruption != XP_NOT_IN_CALL)
        finish_call(job);
    resume_from(job->frame);
    __builtin_unreachable();
}
