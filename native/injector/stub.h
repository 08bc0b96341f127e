/* SPDX-License-Identifier: Apache-2.0 */
/* What xprobe hands to the stub. Python reads its ctypes from here. */
#ifndef XPROBE_STUB_H
#define XPROBE_STUB_H

#include <linux/types.h>

/* In the mailbox, a memfd: the agent's bytes from 0, and then these. */
enum {
    XP_MAILBOX_PATHS = 16777216,  /* NUL-terminated, and an empty one last */
    XP_MAILBOX_ANSWER = 16781312, /* an errno plus one, in a byte; then the loader's message */
    XP_MAILBOX_PATHS_BYTES = 2048,
};

/* What a signal that arrives meanwhile does to the system call that the thread was in. */
enum xp_interruption {
    XP_NOT_IN_CALL = 0,
    XP_CUT_UNLESS_RESTARTED = 1, /* unless its handler has SA_RESTART */
    XP_CUT_BY_HANDLER = 2,
    XP_CUT_OR_CONTINUED = 3, /* as 2; with no signal, the kernel knows how much time is left */
};

/* Addresses in the target. It lies beside the code, where the loading thread can always read it. */
struct xp_stub_calls {
    __u64 errno_location;
    __u64 pthread_create;
    __u64 pthread_tryjoin_np;
    __u64 pthread_detach;
    __u64 dlopen;
    __u64 dlsym;
    __u64 dlerror;
    __u8 entry_point[24];
};

/* On the borrowed thread's stack, below a signal frame that holds all its state. */
struct xp_stub_job {
    __u64 loader;
    __u64 frame;
    __u64 signal_mask;
    __u64 interruption;
    __u64 pc_after_call;
    /* Places in the frame. */
    __u64 signal_stack;
    __u64 pc;
    __u64 result;
    /* Out: the mailbox's descriptor plus one, or -errno. */
    __s64 mailbox;
    __u8 mailbox_name[32];
};

#endif
