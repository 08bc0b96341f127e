/* SPDX-License-Identifier: Apache-2.0 */
/* Defines what xprobe hands to the stub. Python's ctypes are made from this header. */
#ifndef XPROBE_STUB_H
#define XPROBE_STUB_H

#include <linux/types.h>

/* The stub makes a memfd, through which xprobe transfers the agent. The library's bytes start at
 * offset 0. xprobe then writes the paths to try, each ended by a NUL and with an empty one last.
 * The stub answers with an errno plus one in a byte, followed by any message from the loader. */
enum {
    XP_TRANSFER_PATHS = 16777216,
    XP_TRANSFER_ANSWER = 16781312,
    XP_TRANSFER_PATHS_BYTES = 2048,
};

/* Says what a signal that arrives while the thread is borrowed does to its system call. */
enum xp_interruption {
    XP_NOT_IN_CALL = 0,
    /* A handler interrupts the call, unless it was installed with SA_RESTART. */
    XP_INTERRUPTED_UNLESS_RESTARTED = 1,
    /* Any handler interrupts the call. */
    XP_INTERRUPTED_BY_HANDLER = 2,
    /* Any handler interrupts the call. Otherwise it continues for the time that it had left. */
    XP_INTERRUPTED_OR_CONTINUED = 3,
};

/* Holds the addresses of the target's functions that the stub calls. It lies beside the stub's
 * code, where the loading thread can read it even after the borrowed thread has gone on. */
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

/* Holds the arguments of one injection. It lies on the borrowed thread's stack, below the signal
 * frame that holds all of that thread's state. */
struct xp_stub_job {
    __u64 loader;
    __u64 frame;
    __u64 signal_mask;
    __u64 interruption;
    __u64 pc_after_call;
    /* These three are addresses of fields in the frame. */
    __u64 signal_stack;
    __u64 pc;
    __u64 result;
    /* The stub sets this to the memfd's descriptor plus one, or to -errno. */
    __s64 memfd_report;
    __u8 memfd_name[32];
};

#endif
