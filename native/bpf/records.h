/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Defines everything that the eBPF programs share with the drain and with Python.
 *
 * A slot is the number of a probe point, and a site is a probed instruction. A tracee is a process
 * that is being recorded. The build makes Python's ctypes from this file, with
 * native/make_layout.py. */
#ifndef XPROBE_RECORDS_H
#define XPROBE_RECORDS_H

#include <linux/types.h>

enum xp_limit {
    /* A syscall's slot is its number. Other probes take the slots that follow. */
    XP_SYSCALL_SLOTS = 640,
    XP_MAX_USDT_ARGUMENTS = 12,
    XP_SMALL_TRACEPOINT_BYTES = 128,
    XP_LARGE_TRACEPOINT_BYTES = 1024,
    /* Eight buckets for each power of two, up to 2^48 ns. */
    XP_BUCKET_BITS = 3,
    XP_BUCKETS = 368,
    /* Shorter syscalls are left out of context, and their files are not looked up. */
    XP_NOTABLE_SYSCALL_NS = 10000,
    XP_PATH_BYTES = 128,
    XP_FILE_NAME_BYTES = 64,
    XP_NAME_PARTS = 8,
    /* The upper half of the constant argument of each inherited uprobe. The lower half is the
     * number of its site. */
    XP_SITE_MARK = 0x7870,
    /* The slots of sched: follow those of the syscalls. */
    XP_SLOT_OFF_CPU = 640,
    XP_SLOT_RUN_QUEUE = 641,
    XP_SLOT_PAGE_FAULT = 642,
    XP_SLOT_INPUT = 643, /* see inputs.c */
    XP_SLOT_REQUEST = 644,
    XP_SLOT_OVERLAPPING = 645, /* for requests that cannot be told apart */
    XP_FIXED_SLOTS = 646,
    /* These two are as in values/limits.py. */
    XP_MOST_VALUES = 8,
    XP_LONGEST_VALUE_BYTES = 1024,
    /* Each end of a span takes at most this many steps to read its values. */
    XP_MOST_STEPS = 96,
};

/* Gives the type of a ring record. The drain has a template for each slot and type. */
enum xp_record_type {
    XP_RECORD_BEGIN = 0,
    XP_RECORD_END = 1,
    XP_RECORD_TAIL_CALL_END = 2,
    XP_RECORD_UNMATCHED_END = 3,
    XP_RECORD_INSTANT = 4,
    XP_RECORD_FILE_END = 5, /* the end of a slow syscall, with its file or peer */
    XP_RECORD_TYPES = 6,
};

/* Holds a thread's running totals: how many probes it has hit, and what those have cost it. The
 * difference between two readings is what lies between them, whether or not that wrote events. */
struct xp_hits {
    __u64 count;
    __u64 cost_ns;
};

/* Starts each ring record. Arguments, a return value or a tracepoint's fields follow, and then any
 * values. */
struct xp_record {
    __u64 ts_ns;
    __u64 span_id;
    __u32 pid;
    __u32 tid;
    __u32 slot;
    __u8 record_type;
    __u8 values_at;      /* where its values start, in words, or 0 if it has none */
    __u16 unreadable;    /* a bit for each USDT argument that has no value */
    struct xp_hits hits; /* the thread's totals before this hit */
};

/* Says where a socket leads, as XP_HOLE_PEER reads it. The port is in network order. */
struct xp_peer {
    __u16 family;
    __u16 port;
    __u8 address[16];
};

/* Says what the programs do with a span. */
enum xp_mode {
    XP_MODE_OFF = 0,
    XP_MODE_EVENTS = 1,
    XP_MODE_FILTER = 2, /* a span is written whole at its end, if it was long enough */
    XP_MODE_AGGREGATE = 3,
};

/* Holds up to eight bytes that a file's name must contain, with the last in the lowest place. */
struct xp_name_part {
    __u64 bytes;
    __u64 mask;
};

/* Holds the settings and totals of a recording, in memory that the programs and Python share. */
struct xp_control {
    __u32 mode;
    __u32 follows_children;
    /* The targets' PID namespace, for an xprobe that is inside one itself. */
    __u32 namespace_depth; /* how many levels the target's lies below xprobe's */
    __u64 namespace_device;
    __u64 namespace_inode; /* 0 when xprobe sees the kernel's own pids */
    __u64 min_duration_ns;
    __u64 span_limit;
    __u64 spans; /* counted only if there is a span_limit */
    __u64 kept_frames;
    __u64 kept_buffers;
    __u64 unfollowed; /* children for which there was no room */
    __u64 resumed_ns; /* when this window began; earlier begins do not count */
    __u64 opening_ns; /* from when events are kept, if that is later */
    __u64 lost;
    __u64 unknown_arrivals; /* of single requests */
    __u64 awaits_reads;     /* some reply ends by a silence after its server reads again */
    __u64 unclear_requests; /* in which a pause may have been no part of them */
    /* What the hooks cost at the two ends of a selected syscall, and for any other syscall. */
    __u32 syscall_entry_ns;
    __u32 syscall_exit_ns;
    __u32 other_syscall_ns;
    __u32 tracepoint_ns;
    /* How uprobes reach children: see collectors/ebpf/processes/inherited.py. */
    __u32 trace_events;
    __u16 needs_pins;
    __u16 children_lack_probes;
    /* The totals of the tracees that ended while they may have lacked probes. */
    __u64 unprobed_processes;
    __u64 unprobed_ns;
    /* See hold.c. */
    __u64 hold_until_ns; /* xprobe extends this for as long as it is working */
    struct xp_name_part name_parts[XP_NAME_PARTS];
};

enum xp_notification_kind {
    XP_NOTIFY_BIRTH = 0,
    XP_NOTIFY_NEW_LEADER = 1,     /* a thread other than the main one called exec */
    XP_NOTIFY_EVENTS_DROPPED = 2, /* the kernel took its perf events away at an exec */
    XP_NOTIFY_NEEDS_PIN = 3,      /* it forked before it was pinned: see inherited.py */
    XP_NOTIFY_PROGRAM = 4,        /* it has begun to run the file `name`, and is not held */
    XP_NOTIFY_HELD_AT_LOAD = 5,   /* it has mapped the file `name` */
    XP_NOTIFY_HELD_AT_EXECVE = 6, /* it is about to run the file at `address` */
};

/* Tells Python about a tracee, through the ring `notifications`. */
struct xp_notification {
    __u64 ts_ns;
    __u32 kind;
    __u32 pid;
    __u32 key; /* of a birth: the child's key in `tracees` */
    __u32 parent;
    __u32 ticket;  /* of a hold: its key in `holds` */
    __u32 file;    /* the file's key in `checked_files` */
    __u64 address; /* of a hold: the path given to execve, or any readable address */
    char name[XP_FILE_NAME_BYTES];
};

/* Describes a recorded process. A child starts with a copy of its parent's entry. */
struct xp_tracee {
    __u32 pid; /* as xprobe sees it */
    __u16 has_ended;
    __u16 is_pinned;
    __u32 trace_events; /* how many trace events it is known to have */
    /* Unless this is 0, sites from this number on count through the process's own links, and not
     * through inherited uprobes. */
    __u32 first_own_site;
    __u64 unprobed_since_ns; /* 0 if it has every probe */
    /* Where a CPython keeps its GIL. */
    __u64 runtime; /* _PyRuntime, in which every futex is the GIL's */
    __u64 runtime_bytes;
    __u64 address;          /* of the GIL itself, from the first timed wait */
    __u64 thread_field;     /* the offset of PyThreadState.thread_id */
    __u64 namespace_device; /* the target's own, in which its threads know their ids */
    __u64 namespace_inode;
    __u64 slot;
};

/* Says which records of a slot are written. These are the values of the map `wants`. */
enum xp_want {
    XP_WANT_BEGIN = 1,
    XP_WANT_END = 2,
    XP_WANT_CONTEXT = 4, /* instead of the two above: whole spans, however short */
    XP_WANT_FILE = 8,    /* the syscall's first argument is a descriptor */
};

/* Holds the counts of one slot on one CPU. All but the first four are kept only when
 * aggregating. */
struct xp_counters {
    __u64 begun;
    __u64 unmatched_ends;
    __u64 too_short;
    __u64 left_out; /* by `--where` */
    __u64 spans;
    __u64 tail_calls;
    __u64 errors;
    __u64 total_ns;
    __u64 min_ns_inverted; /* ~min, so that zeroed memory means "none yet" */
    __u64 max_ns;
    struct xp_hits hits; /* in those spans, from the entry up to the exit */
    __u64 migrated;      /* spans that ended on another thread, whose hits are not known */
};

struct xp_histogram {
    __u64 buckets[XP_BUCKETS];
};

enum xp_operand_kind {
    XP_OPERAND_UNKNOWN = 0,
    XP_OPERAND_VALUE = 1,
    XP_OPERAND_MEMORY = 2,
};

/* Says where a value is: it is displacement + base + index * scale, or for XP_OPERAND_MEMORY the
 * `size` bytes at that address. */
struct xp_operand {
    __s64 displacement;
    __s8 base; /* a word of struct pt_regs, or -1 */
    __s8 index;
    __u8 scale;
    __u8 size;
    __u8 kind;
};

enum xp_site_flag {
    XP_SITE_ENTRY = 1,
    XP_SITE_EXIT = 2,
    XP_SITE_URETPROBE = 4,
    XP_SITE_TAIL_CALL = 8,
    XP_SITE_BORROWED = 16, /* in a tail-called function, which has other callers too */
    XP_SITE_LOOPS = 32,    /* the function jumps back to its entry site */
    XP_SITE_GO = 64,
    XP_SITE_BORROWS = 128,  /* the entry of a function that has borrowed exits */
    XP_SITE_HANDOVER = 256, /* a jump to a tail-called function */
    XP_SITE_ARRIVAL = 512,  /* the start of that function */
    /* The hooks of hold.c. A loader's state lies at `part_start[0]`, or a pointer to it does. */
    XP_SITE_EXECVE = 1024,
    XP_SITE_STATE_POINTER = 2048,
    XP_SITE_SHARED = 4096, /* the map `roles` says what it is to each function that borrows it */
    XP_SITE_SHARES = 8192, /* the entry of a function that borrows a shared site */
    /* The site has work to do for the values of a begin or an instant, or for those of an end. */
    XP_SITE_BEGIN_VALUES = 16384,
    XP_SITE_END_VALUES = 32768,
};

/* Describes one probed instruction. A hit finds it by the number in its attach cookie. */
struct xp_site {
    __u32 slot;
    __u32 flags;
    __u32 first_operand; /* USDT arguments, or where an indirect jump goes */
    __u32 operand_count;
    __u32 cost_ns;   /* of each hit */
    __u32 shared_id; /* with a borrower's slot, the key in `roles` */
    /* An indirect jump stays in its function if it lands in either part. Relative to the site. */
    __s64 part_start[2];
    __u64 part_size[2];
};

/* Says whether a value was read. After the first two, it is null. */
enum xp_value_state {
    XP_VALUE_READ = 0,
    XP_VALUE_CUT = 1,
    XP_VALUE_NULL_POINTER = 2,
    XP_VALUE_BAD_ADDRESS = 3, /* or one whose page is not resident */
    XP_VALUE_NEGATIVE_LENGTH = 4,
    XP_VALUE_TAIL_CALL = 5,
    XP_VALUE_NO_BEGIN = 6,
    XP_VALUE_EVICTED = 7,
    XP_VALUE_STATES = 8,
};

/* A record's values are a cell of eight bytes for each value of the recording, and then the text of
 * the strings. A string's cell is as XP_HOLE_LOCATED_BYTES describes. If any value is cut or null,
 * `unreadable` has this bit, and the record ends with XP_MOST_VALUES states of one byte each. */
enum { XP_HAS_STATES = 1 << 15 };

/* Holds the drain's counts of the values that it wrote cut or null, by number and state. */
struct xp_value_counts {
    __u64 on_begins[XP_MOST_VALUES][XP_VALUE_STATES]; /* and on instants */
    __u64 on_ends[XP_MOST_VALUES][XP_VALUE_STATES];
};

/* Numbers the words that steps read and write. They start with struct pt_regs at a function's
 * entry, or with the arguments of a syscall or a USDT probe. */
enum xp_word {
    XP_WORD_RETURNED = 40,
    XP_WORD_ZERO = 41,
    XP_WORD_RESULT = 42,
    XP_WORD_LENGTH = 43,
    XP_WORD_SAVED = 44, /* from here on, stack arguments that the end of the call needs */
    XP_WORDS = 64,
};

/* Says what a step does. "The sum" is the word `source` plus `offset`. */
enum xp_action {
    /* Sets the word `target` to the `size` bytes at the sum. */
    XP_STEP_LOAD = 1,
    /* Sets `target` and the value's cell to some of the sum's bits. */
    XP_STEP_EXTRACT = 2,
    /* Reads the string at the sum, up to a NUL or for `size` bytes. */
    XP_STEP_STRING = 3,
    /* Reads as many bytes at the sum as XP_WORD_LENGTH says. */
    XP_STEP_BYTES = 4,
    /* Compares the string, from `offset`, with the bytes of `literal` that `extent` masks, and its
     * length with `size`. XP_WORD_RESULT is 0 if nothing has differed since an offset of 0. */
    XP_STEP_COMPARE = 5,
    /* Leaves the span out unless XP_WORD_RESULT is from `literal` to `literal + extent`. With
     * `is_negated`, it must be outside that range. */
    XP_STEP_REQUIRE = 6,
    /* Skips the rest of the value's steps, unless the value has waited for the end. */
    XP_STEP_RESUME = 7,
};

/* Describes one step towards a value. If it fails, the value is null and the rest are skipped. */
struct xp_step {
    __u64 offset;
    __u64 literal;
    __u64 extent;
    __u16 size;
    __u8 action;
    __u8 value; /* its number in the recording */
    __u8 rest;  /* how many of the following steps are for the same value */
    __u8 source;
    __u8 target;
    __u8 bits_above;  /* those that XP_STEP_EXTRACT keeps */
    __u8 bits_unused; /* 64, less the number that it keeps */
    __u8 is_signed;
    __u8 is_negated;
    __u8 is_tested; /* the value has a condition, which null would fail */
    __u8 may_wait;  /* a bad address is tried again at the end */
};

/* Holds what one end of a slot's spans takes to read its values. That depends on the strings and on
 * which pointers are bad, so calibration cannot find it, and the programs time some readings. */
struct xp_reading_cost {
    __u32 usual_ns;
    __u32 weight; /* how many readings that stands for */
};

/* Locates a list in the map `steps`. An empty one ends at 0. */
struct xp_steps {
    __u32 first;
    __u32 end;
};

/* Says how the values of one slot are read. */
struct xp_reading {
    struct xp_steps at_begin;
    struct xp_steps at_end;
    __u64 states_if_evicted; /* a byte for each value of the begin */
    struct xp_reading_cost begin_cost;
    struct xp_reading_cost end_cost;
    __u8 is_held;     /* the end needs the words or the values of the begin */
    __u8 is_deferred; /* the end has a condition, for which the begin must wait */
};

#endif
