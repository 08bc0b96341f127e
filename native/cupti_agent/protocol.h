/* SPDX-License-Identifier: Apache-2.0 */
/* Defines all that crosses between the agent and xprobe. Python's ctypes are made from this file.
 *
 * An agent stays in a process for good. An xprobe of another XP_AGENT_VERSION loads its own agent
 * beside it, so after a release any change to these definitions needs a new version, here and in
 * XP_SONAME. Releases recognise each other by the names of the ring's and the lifeline's mappings,
 * so never change those. */
#ifndef XPROBE_AGENT_PROTOCOL_H
#define XPROBE_AGENT_PROTOCOL_H

#include <linux/types.h>

#define XP_LIBRARY_NAME "libxprobe_agent.so"
#define XP_ENTRY_NAME "libxprobe_entry.so"
#define XP_SONAME "libxprobe_agent.so.5"
#define XP_THREAD_NAME "xprobe-agent"
/* An agent's socket is named by this prefix and an id in hexadecimal. So is a launching
 * xprobe's. */
#define XP_SOCKET_PREFIX "xprobe-agent-"
/* A mapping with this name, then `:VERSION:ID:ADDRESS OF THE SECRET`, shows a listening agent. */
#define XP_MARKER_PREFIX "xprobe-agent"
/* These names are followed by `:VERSION:XPROBE'S PID:ID`, which a ring and its lifeline share. */
#define XP_RING_PREFIX "xprobe-ring"
#define XP_LIFELINE_PREFIX "xprobe-lifeline"
/* A launched command finds xprobe by this variable. Its value is `ID:AGENT'S PROOF:XPROBE'S
 * PROOF:XPROBE'S NUMBER OF SECCOMP FILTERS`. */
#define XP_LAUNCH_VARIABLE "XPROBE_AGENT"
#define XP_CUDA_VARIABLE "CUDA_INJECTION64_PATH"
#define XP_NVTX_VARIABLE "NVTX_INJECTION64_PATH"
#define XP_TORCH_LIBRARY "libtorch_cpu.so"
#define XP_PYTHON_ANNOTATIONS_MODULE "xprobe._annotations"

enum {
    XP_AGENT_VERSION = 5,
    XP_CHUNK_BYTES = 4096,
    XP_CHUNK_WORDS = 4096, /* 64 chunks a word, for a ring of up to 1 GiB */
    XP_NAME_SLOTS = 65536,
    XP_NAME_BYTES = 4194304,
    XP_LONGEST_TEXT = 65536,
    XP_MOST_THREADS = 8192,
    XP_UNWANTED_SLOTS = 16384,
    XP_MOST_TOTALS = 4096,
    XP_TOTAL_BUCKET_BITS = 3,
    XP_TOTAL_BUCKETS = 368,
};

/* The control channel is a SOCK_SEQPACKET socket that carries one reply for each request. It is
 * open only briefly. A recording goes on without it, until xprobe lets go of the lifeline. */

enum xp_request_type {
    XP_REQUEST_CLAIM = 1,         /* must come first; it finishes a recording that has ended */
    XP_REQUEST_ARM = 2,           /* carries the descriptors of xp_request_fd */
    XP_REQUEST_OFFER_NVTX = 3,    /* the reply's `detail` is an xp_offer */
    XP_REQUEST_ADOPT_CORE = 4,    /* `address` is an image's nvtxGlobals */
    XP_REQUEST_ADOPT_PAYLOAD = 5, /* `address` is its payload extension's slots */
    XP_REQUEST_REFRESH_PYTHON = 6,
    XP_REQUEST_JOIN = 7,         /* from a launched agent or a fork; xprobe answers with ARM */
    XP_REQUEST_OPEN_CUPTI = 8,   /* the reply's `detail` is as xp_cuda_status.error */
    XP_REQUEST_FIND_CUPTI = 9,   /* from a launched agent, which xprobe answers with OPEN_CUPTI */
    XP_REQUEST_HOOK_PYTHON = 10, /* `path` is libpython; the outcome is in xp_python_status */
    /* Until the next ARM, forks JOIN at `path`, which is written as XP_LAUNCH_VARIABLE is. */
    XP_REQUEST_INVITE_FORKS = 11,
    XP_REQUEST_HOOK_TORCH = 12, /* the outcome is in xp_torch_status */
};

/* The lifeline is a page with a mutex that xprobe holds while it records. See core/lifeline.h. */
struct xp_lifeline_page {
    __u32 holder; /* the first word of xprobe's mutex */
    __u32 rest_of_mutex[15];
    /* xprobe promises to answer a fork until this time. It is on the wall clock, which no namespace
     * shifts. */
    __u64 answers_until_ns;
};

/* These are the positions of the descriptors that come with XP_REQUEST_ARM. */
enum xp_request_fd {
    XP_RING_FD = 0,
    XP_LIFELINE_FD = 1,
    XP_REQUEST_FDS = 2,
};

/* These bits say what the agent is to record. */
enum xp_wanted {
    XP_WANT_RANGES = 1,
    XP_WANT_MARKS = 2,
    XP_WANT_TOTALS = 4, /* keep totals in place of GPU and Python entries */
    XP_WANT_TOTALS_BY_PLACE = 8,
    XP_WANT_PYTHON = 16,
    XP_WANT_TORCH_OPS = 32,
    XP_WANT_COLLECTIVES = 64, /* of PyTorch's ranges, only those of collectives */
    XP_WANT_TORCH_STEPS = 128,
    XP_WANT_TORCH_MODULES = 256,
    XP_WANT_TORCH = 480,             /* any of those four */
    XP_WANT_SHORT_COLLECTIVES = 512, /* record collectives, whatever the minimum duration */
    XP_WANT_GPU = 1024, /* shifted left by an xp_gpu_kind; every higher bit counts as CUDA */
};

struct xp_request {
    __u32 version;
    __u32 type;
    __u64 sequence;
    __u64 secret;
    __u64 address;
    __u64 replaces; /* the callback of another version's agent that the table holds, or 0 */
    __u32 chunks;
    __u32 wanted;
    __u32 pid; /* xprobe's pid, which a second xprobe is given with XP_STATUS_BUSY */
    __u32 config_bytes;
    __u64 min_duration_ns;
    __u64 called_ns; /* when the agent sent a JOIN, on its own clock */
    __u8 path[4096];
};

enum xp_status {
    XP_STATUS_DONE = 0,
    XP_STATUS_FAILED = 1, /* `detail` is an errno */
    XP_STATUS_WRONG_VERSION = 2,
    XP_STATUS_FORBIDDEN = 3,
    XP_STATUS_BUSY = 4, /* `detail` is the other xprobe's pid */
    XP_STATUS_NO_TABLE = 5,
    XP_STATUS_ALREADY_OURS = 6,
    XP_STATUS_FOREIGN = 7,
    XP_STATUS_FRESH = 8,
    XP_STATUS_STARTING = 9,
};

/* Says which tool an image will find when it starts using NVTX. */
enum xp_offer {
    XP_OFFER_OURS = 0,
    XP_OFFER_FOREIGN = 1,
    XP_OFFER_NONE = 2,
};

struct xp_reply {
    __u32 version;
    __u32 status;
    __u64 sequence;
    __u64 detail;
    __u64 code_address; /* any address in this agent, which sets it apart from others */
    __u32 stays_listening;
};

enum xp_gpu_kind {
    XP_GPU_RUNTIME_API = 0,
    XP_GPU_DRIVER_API = 1,
    XP_GPU_KERNEL = 2,
    XP_GPU_MEMCPY = 3,
    XP_GPU_MEMSET = 4,
    XP_GPU_SYNC = 5,
    XP_GPU_MIGRATION = 6,
    XP_GPU_FAULT = 7,
    XP_GPU_CPU_FAULT = 8,
    XP_GPU_KINDS = 9,
};

/* A record that has no device or no stream has this in its place. */
enum xp_place { XP_NO_PLACE = 0xffffffffu };

/* Holds one CUPTI activity. Its entry has the name, the start, and the correlation id as `id`. */
struct xp_gpu {
    __u64 duration_ns;
    __u64 amount; /* bytes, fault groups, or a CPU fault's program counter */
    __u64 address;
    __u64 node;
    __u16 kind;
    __u8 is_aligned; /* if 0, the start is on CUPTI's clock */
    __u8 has_peers;
    __u32 device;
    __u32 stream;
    __u32 tid;
    __u32 graph;
    /* This is a call's result, a migration's cause, a fault's access, or a batch's number of
     * copies. */
    __u32 code;
    __u32 sizes[6]; /* grid and block; or the devices from and to which it copied */
};

/* Says what a total is of. For Python spans, `kind` is their entry type, and `device` their
 * domain. */
struct xp_gpu_key {
    __u32 kind;
    __u32 name;
    __u32 device;
    __u32 stream;
};

/* Sums up the spans with one key, under `--aggregate`. */
struct xp_total {
    struct xp_gpu_key key;
    __u64 count;
    __u64 total_ns;
    __u64 min_ns;
    __u64 max_ns;
    /* These count the hits of Python's hooks inside the spans, and the spans for which those are
     * known. */
    __u64 hits;
    __u64 hits_ns;
    __u64 count_with_hits;
    __u64 buckets[XP_TOTAL_BUCKETS];
};

enum xp_cuda_state {
    XP_CUDA_UNSTARTED = 0,
    XP_CUDA_RUNNING = 1,
    XP_CUDA_FLUSHED = 2,
    XP_CUDA_FAILED = 3,
};

enum xp_clock_state {
    XP_CLOCK_ALIGNED = 0,
    XP_CLOCK_STEPPED = 1,
    XP_CLOCK_UNREADABLE = 2,
};

enum xp_cupti_error {
    XP_CUPTI_IN_USE = 39, /* CUPTI's own result for a second subscriber */
    XP_CUPTI_UNLOADABLE = 100000,
    XP_CUPTI_SET_UP_BY_OTHER = 100001, /* a tool that did not subscribe has changed its settings */
    XP_CUPTI_INHERITED = 100002,       /* it came through a fork, and so lacks its threads */
    XP_CUPTI_FAULTY = 100003,
    XP_CUPTI_NO_THREAD = 100004,
};

enum {
    /* The first release of 13.0 can crash in a flush, deadlock when kernels are disabled, and crash
     * while it traces a program with graphs. No recording can do without all of those. */
    XP_CUPTI_FAULTY_VERSION = 130000,
};

/* xprobe says here, before it arms the agent, what CUPTI need not trace. */
struct xp_cuda_options {
    __u32 are_syncs_optional;  /* the user did not name them */
    __u8 unneeded_calls[2048]; /* names, each with a NUL */
};

/* The agent reports here how CUPTI is doing. */
struct xp_cuda_status {
    __u32 state;
    __u32 error; /* a CUptiResult, or an xp_cupti_error */
    __u32 paging_error;
    __u32 clock;
    __u64 clock_error_ns;
    /* These count the records that were left out, by cause. */
    __u64 unmeasured;
    __u64 begun_earlier;
    __u64 dropped_by_cupti;
    __u64 beyond_totals;
    __u64 on_foreign_clock;
    __u64 unread_buffers; /* filled while the process had no memory to spare */
    /* This counts the records that were kept without their correlation ids. */
    __u64 graph_ids_left_out;
    /* These are signs of a tool that uses CUPTI without subscribing. */
    __u32 foreign_buffers;
    __u32 has_lost_buffers;
    __u32 was_displaced;
    /* Optional synchronisations were left out, because this CUPTI could do harm with them. */
    __u32 left_out_syncs;
};

/* Lists the options of the Python source. The Python configuration at the end of the ring is a
 * marshalled tuple of six parts. The first has these bits. The second has three items for each
 * selector: the globs for module and qualified name, as bytes with XP_ANY_* for wildcards, and a
 * mask of the values that it wants. Next come the regex to include
 * and the regex to exclude, each as the bytes of a program of python/regex.h, or as no bytes. The
 * fifth maps `MODULE:NAME:LINE` to the qualified names of loaded code, for interpreters whose code
 * objects have none. The last has the values: see xp_step. */
enum xp_python_option {
    XP_PYTHON_GC = 1,
    XP_PYTHON_ANNOTATIONS = 2,
    XP_PYTHON_ONLY_PROFILED = 4,
    XP_PYTHON_FROM_START = 8,
    XP_LABEL_FILE = 16,
    XP_LABEL_LINE = 32,
    XP_LABEL_ARGS = 64,
    XP_PYTHON_TOTALS = 128,
    XP_PYTHON_EVERY_GC = 256,    /* record collections, whatever the minimum duration */
    XP_PYTHON_COUNTS_HITS = 512, /* count hits, since not every call will have its events */
    XP_PYTHON_TASKS = 1024,
    /* Record every run of a task, whatever the minimum duration, and where tasks wait. */
    XP_PYTHON_EXPLAINS_TASKS = 2048,
    XP_PYTHON_REQUESTS = 4096,
};

enum {
    XP_ANY_TEXT = 1,
    XP_ANY_CHARACTER = 2,
    XP_OLDEST_PYTHON = 9,
    XP_NEWEST_PYTHON = 15,
    XP_FIRST_WITH_MONITORING = 12,
};

enum {
    XP_MOST_VALUES = 8,
    XP_MOST_STEPS = 50,
    XP_MOST_CONDITIONS = 4, /* on one value */
    XP_LONGEST_STRING = 1024,
    XP_LONGEST_HASHED = 1048576, /* of a string in a key, which still pairs once it is cut */
    XP_MOST_ITEMS = 512,         /* in one value, at any depth */
    XP_DEEPEST_LIST = 5,         /* a list this deep is cut before its first item */
    XP_LONGEST_VALUE = 30720,
    XP_LONGEST_VALUES = XP_MOST_VALUES * (2 + XP_LONGEST_VALUE), /* with their heads */
};

/* A value is configured as a tuple of a parameter's name, or None for the result, its steps, its
 * conditions, and whether it is a key. A step is a tuple of one of these and its name, key or
 * index. */
enum xp_step {
    XP_STEP_ATTRIBUTE = 0,
    XP_STEP_ITEM = 1,
    XP_STEP_LENGTH = 2,
};

/* A condition is a tuple of those of these bits for which it holds, the float to compare a number
 * with, or NaN, and the bytes to compare a text with, or None. */
enum xp_ordering {
    XP_IS_LESS = 1,
    XP_IS_EQUAL = 2,
    XP_IS_GREATER = 4,
};

/* Says why a value's item is not all of the value. From XP_WHY_NO_RESULT on, the item is null. */
enum xp_why {
    XP_WHY_CUT = 1,
    XP_WHY_OBJECT = 2, /* only its identity is recorded */
    XP_WHY_NO_RESULT = 3,
    XP_WHY_NO_FRAME = 4, /* the function is compiled */
    XP_WHY_NO_ATTRIBUTE = 5,
    XP_WHY_NO_ITEM = 6,
    XP_WHY_PROPERTY = 7,
    XP_WHY_OWN_CODE = 8,   /* the class has its own __getattribute__, __getitem__ or __len__ */
    XP_WHY_NOT_STORED = 9, /* __getattr__, or a special tensor, would have to work it out */
    XP_WHY_UNSUITED = 10,  /* the object has no length, or takes no such index */
    XP_WHY_TOO_LARGE = 11,
    XP_WHYS = 12,
};

/* In an entry, each value is this head and one item. The values come in the order of their
 * indexes. */
struct xp_value_head {
    __u8 index;
    __u8 why;
};

/* An item starts with one of these bytes. Nothing in it is aligned. */
enum xp_item_tag {
    XP_ITEM_NULL = 0,
    XP_ITEM_FALSE = 1,
    XP_ITEM_TRUE = 2,
    XP_ITEM_SIGNED = 3, /* these three go on with 64 bits */
    XP_ITEM_UNSIGNED = 4,
    XP_ITEM_REAL = 5,
    XP_ITEM_TEXT = 6, /* these two go on with a 16-bit size, and that many bytes */
    XP_ITEM_CUT_TEXT = 7,
    XP_ITEM_OBJECT = 8,       /* it goes on with a 64-bit address, and a text item for its type */
    XP_ITEM_LIST = 9,         /* it goes on with items, up to an XP_ITEM_END */
    XP_ITEM_CUT = 10,         /* it stands for what a list had no room for */
    XP_ITEM_HASHED_TEXT = 11, /* it is a cut text, followed by a 64-bit hash of the whole */
    XP_ITEM_END = 12,
};

/* Says what ended a task's wait. */
enum xp_waker {
    XP_WOKEN_BY_UNKNOWN = 0,
    XP_WOKEN_BY_TIMER = 1,
    XP_WOKEN_BY_TASK = 2,
    XP_WOKEN_BY_THREAD = 3, /* which was in no task */
    XP_WOKEN_BY_ITSELF = 4, /* it only let others run */
    /* The loop passed something on, such as a socket's data. `ready_ns` is when it did that, and
     * the task was ready at some time since `waiting_ns`, if that is not 0. */
    XP_WOKEN_BY_LOOP = 5,
    XP_WAKERS = 6,
};

struct xp_wake {
    __u64 ready_ns;
    __u64 waiting_ns;
    __u64 waker_task;
    __u32 waker; /* a tid */
    __u32 woken_by;
};

/* The begin of an XP_ENTRY_RUN has this in place of values. */
struct xp_run_start {
    __u64 task;
    struct xp_wake wake;
};

enum { XP_MOST_AWAIT_FRAMES = 64 };

enum {
    XP_TICKET_MARK = 0x7870, /* the top 16 bits of a ticket */
    XP_LONGEST_METHOD = 32,
};

/* Both ends of an XP_ENTRY_REQUEST have this in place of values, followed by the method and the
 * path. The drain moves the begin back to the request's arrival. */
struct xp_http_request {
    __u64 handled_ns; /* when its handler started */
    /* eBPF files its time of arrival under this number: see native/bpf/requests/tickets.c. */
    __u64 ticket;
    /* Failing that, TCP's own coarse clock says that it had waited at least this long. */
    __u64 least_wait_ns;
    __u16 status; /* 0 if there is none */
    __u16 method_bytes;
    __u16 path_bytes;
    __u16 is_path_cut;
};

enum xp_python_state {
    XP_PYTHON_UNSTARTED = 0,
    XP_PYTHON_HOOKED = 1,
    XP_PYTHON_UNHOOKED = 2,
    XP_PYTHON_NOT_RUNNING = 3,
    XP_PYTHON_UNSUPPORTED = 4,
    XP_PYTHON_IN_USE = 5, /* a profiler has the hook, or every spare tool id is taken */
    XP_PYTHON_FAILED = 6,
    XP_PYTHON_FINALISED = 7,
};

/* The agent reports here how its hooks in CPython are doing. */
struct xp_python_status {
    __u32 state;
    __u32 minor;
    __s32 displaced;      /* threads on which a profiler took the hook */
    __u32 missed_threads; /* threads that ran Python before they could be hooked */
    __u64 cost_ns;        /* the span of an empty function */
    __u64 hit_cost_ns;    /* half of all that the hooks add to a call */
    __u64 too_short;
    __u64 left_out;   /* calls that failed a condition */
    __u8 detail[128]; /* the interpreter's version, or the exception's type */
};

/* The agent supports PyTorch from 2.0 up to this minor version. */
enum { XP_NEWEST_TORCH = 14 };

enum xp_torch_state {
    XP_TORCH_UNSTARTED = 0,
    XP_TORCH_HOOKED = 1,
    XP_TORCH_NOT_LOADED = 2,
    XP_TORCH_UNSUPPORTED = 3,
    XP_TORCH_LOCK_NOT_FOUND = 4, /* see torch/list_lock.h */
};

/* These are the things that a thread does, from which its steps are found. */
enum xp_loop_activity {
    XP_DOES_BATCH = 0,   /* It draws one from a DataLoader. */
    XP_DOES_FORWARD = 1, /* It calls a module. */
    XP_DOES_BACKWARD = 2,
    XP_DOES_GRAD = 3, /* This is a backward pass that leaves nothing for an optimiser. */
    XP_DOES_UPDATE = 4,
    XP_DOES_ZERO_GRAD = 5,
    XP_ACTIVITIES = 6,
};

/* These bits say what the agent has seen. Below them, each xp_loop_activity has the bit at its
 * number. */
enum xp_torch_seen {
    XP_SAW_TRAINING_STEP = 64,
    XP_SAW_EVALUATION_STEP = 128,
    XP_SAW_PATCHES_APPLIED = 256, /* See torch/python/patches.h. */
    XP_SAW_PATCHES_REFUSED = 512,
};

/* The agent reports here what PyTorch it has found. */
struct xp_torch_status {
    __u32 state;
    __u32 seen;
    __u8 version[60];
};

/* Lists the attributes that a begin of PyTorch's may have. There is room for eight. */
enum xp_torch_attribute {
    XP_ATTRIBUTE_REASON = 0,
    XP_ATTRIBUTE_COLLECTIVE = 1,
    XP_ATTRIBUTE_GROUP_NAME = 2,
    XP_ATTRIBUTE_GROUP_RANKS = 3,
    /* The rest are numbers, in decimal digits. */
    XP_ATTRIBUTE_GROUP_SIZE = 4,
    XP_ATTRIBUTE_ELEMENTS = 5,
    XP_ATTRIBUTE_COLLECTIVE_NUMBER = 6,
    XP_TORCH_ATTRIBUTES = 7,
};

enum { XP_LONGEST_TORCH_ATTRIBUTE = 512 }; /* with its NUL */

/* Each of PyTorch's entries has this in place of values. An end has only the last two fields. If a
 * begin has attributes, they all follow in order, each as text with a NUL, and empty if absent. */
struct xp_torch_details {
    __s64 sequence; /* of an operator, or -1 */
    __u32 forward_thread;
    __u32 tid;
    __u64 hits; /* counts the callbacks that have run on the thread */
};

enum xp_ring_state {
    XP_RING_UNARMED = 0,
    XP_RING_ARMED = 1,
    XP_RING_DISARMED = 2,
};

/* The ring consists of this head, a struct xp_chunk for each chunk, the chunks' bytes, the totals
 * if those are wanted, and the Python configuration.
 *
 * A thread takes the lowest free chunk and alone writes to it. Threads therefore share no cache
 * line, a stalled one holds no other up, and only as much memory is touched as the backlog
 * needs. */
struct xp_ring {
    __u64 tickets; /* drawn with each chunk, to order one thread's chunks */
    __u64 chunks_taken;
    __u64 dropped;
    __u64 ends_without_start;
    __u32 state;
    __u32 was_late; /* NVTX had been in use before the agent came */
    /* xprobe writes here whether the process has added a seccomp filter since it was armed, and
     * when it last checked that, on the process's own clock. */
    __u32 is_sandboxed;
    __u64 checked_at_ns;
    /* xprobe sets this while its other collectors do not count either. */
    __u32 are_totals_suspended;
    __u32 name_count;
    __u32 name_bytes;
    __u64 total_count;
    struct xp_cuda_options cuda_options;
    struct xp_cuda_status cuda;
    struct xp_python_status python;
    struct xp_torch_status torch;
    /* xprobe writes here the hashes of GPU keys that no selector takes. */
    __u64 unwanted[XP_UNWANTED_SLOTS];
    __u64 taken[XP_CHUNK_WORDS];
    /* A name's id is its offset in `names`, where a 32-bit size stands before its bytes. */
    __u64 name_slots[XP_NAME_SLOTS]; /* hash << 32 | id */
    __u8 names[XP_NAME_BYTES];
};

/* Describes one chunk of the ring, which holds entries of one thread. */
struct xp_chunk {
    __u64 ticket; /* stored last; 0 while free */
    __u32 used;
    __u32 is_closed;
    __u32 length; /* in chunks: one long name takes several in a row */
    __u32 thread; /* below XP_MOST_THREADS, and reused */
    __u32 tid;
    __u32 unused[9];
};

enum xp_entry_type {
    XP_ENTRY_PUSH = 0,
    XP_ENTRY_POP = 1,
    XP_ENTRY_START = 2,
    XP_ENTRY_END = 3,
    XP_ENTRY_MARK = 4,
    XP_ENTRY_THREAD_NAME = 5,   /* `id` is the tid */
    XP_ENTRY_RESOURCE = 6,      /* `id` is the identifier, and the category is its type */
    XP_ENTRY_PARTIAL_TABLE = 7, /* `id` counts the slots that the named image lacks */
    XP_ENTRY_GPU = 8,
    /* The next ten types are Python's. For a function in `__main__`, the entry's domain is the
     * name under which that module would be imported. The details of a call, a span or a mark hold
     * its thread's running totals of hook hits: see python/hits.h. */
    XP_ENTRY_SELECTED = 9, /* a selected function exists */
    XP_ENTRY_RAN = 10,     /* a selected function has run, even if hidden or too short */
    /* This gives a selected function's name, and a line for each parameter, if values are wanted.
     * `id` is the mask of the values that it has. */
    XP_ENTRY_PARAMETERS = 11,
    /* This describes the first object at which a value fell short for some reason. `id` has a byte
     * each for the value's index, the xp_why and the step. The text has a line for the object's
     * type, and then lines of `.ATTRIBUTE` and `[KEY`. An attribute has `!` in place of its dot if
     * it is a dict with the next name in the expression as a key, and `?` if with the last. */
    XP_ENTRY_OUTLINE = 12,
    XP_ENTRY_CALL = 13, /* both ends of these spans have the name and the span's `id` */
    XP_ENTRY_GC = 14,   /* the category is the generation, and the payload what it collected */
    XP_ENTRY_SPAN = 15,
    XP_ENTRY_PYTHON_MARK = 16,
    XP_ENTRY_RUN = 17, /* of a task; both ends have the span's `id`, and the begin has its label */
    /* This says where the task `id` has waited. For each frame, innermost first, the text has a
     * qualified name and a file, each with a NUL. XP_NAME_IS_CUT says that there were more. */
    XP_ENTRY_AWAIT = 18,
    /* These are PyTorch's spans, by their roles. Both ends have the name and the span's `id`. */
    XP_ENTRY_TORCH_OP = 19,
    XP_ENTRY_TORCH_RANGE = 20,
    XP_ENTRY_TORCH_STEP = 21,
    XP_ENTRY_TORCH_PHASE = 22,
    XP_ENTRY_TORCH_COMPILE = 23,
    XP_ENTRY_TORCH_MODULE = 24,
    XP_ENTRY_REQUEST = 25, /* over HTTP; both ends have the span's `id` */
    XP_ENTRY_TYPES = 26,
};

enum xp_entry_flag {
    XP_HAS_DETAILS = 1,
    XP_HAS_COLOR = 2,
    XP_NAME_IS_CUT = 4,
    XP_NAME_IS_LOST = 8,
    XP_HAS_GPU = 16, /* a struct xp_gpu stands in place of the details */
    XP_IS_END = 32,
    XP_IS_ASYNC = 64,
    XP_HAS_VALUES = 128,
};

/* An entry is followed by its details, if any, and then by its name if that is not interned. The
 * whole is padded to 8 bytes. Any values follow, as a 32-bit size and that many bytes, padded too.
 */
struct xp_entry {
    __u16 type;
    __u16 flags;
    __u32 text_bytes;
    __u32 name;
    __u32 domain;
    __u64 ts_ns;
    /* For a push or a pop, this is its level. The upper half says how many of the levels that were
     * last written are still open. After a drop, that keeps a pop from closing another's push. */
    __u64 id;
};

/* These are NVTX's own numbers. */
enum xp_payload_type {
    XP_PAYLOAD_UINT64 = 1,
    XP_PAYLOAD_INT64 = 2,
    XP_PAYLOAD_DOUBLE = 3,
    XP_PAYLOAD_UINT32 = 4,
    XP_PAYLOAD_INT32 = 5,
    XP_PAYLOAD_FLOAT = 6,
};

struct xp_details {
    __u64 payload;
    __u32 payload_type;
    __u32 category;
    __u32 category_name;
    __u32 color;
};

static inline struct xp_chunk *xp_chunk_at(struct xp_ring *ring, __u32 index) {
    return (struct xp_chunk *)(ring + 1) + index;
}

static inline __u64 xp_chunk_offset(__u32 chunks, __u32 index) {
    __u64 head = sizeof(struct xp_ring) + (__u64)chunks * sizeof(struct xp_chunk);
    return (head / XP_CHUNK_BYTES + 1 + index) * XP_CHUNK_BYTES;
}

static inline struct xp_total *xp_totals_of(struct xp_ring *ring, __u32 chunks) {
    return (struct xp_total *)((char *)ring + xp_chunk_offset(chunks, chunks));
}

static inline __u64 xp_config_offset(__u32 chunks, __u32 wanted) {
    __u64 totals = wanted & XP_WANT_TOTALS ? XP_MOST_TOTALS * sizeof(struct xp_total) : 0;
    return xp_chunk_offset(chunks, chunks) + totals;
}

static inline __u64 xp_ring_bytes(__u32 chunks, __u32 wanted, __u32 config_bytes) {
    return xp_config_offset(chunks, wanted) + config_bytes;
}

static inline __u32 xp_entry_bytes(__u32 flags, __u32 text_bytes) {
    __u32 details = flags & XP_HAS_GPU       ? sizeof(struct xp_gpu)
                    : flags & XP_HAS_DETAILS ? sizeof(struct xp_details)
                                             : 0;
    return sizeof(struct xp_entry) + details + ((text_bytes + 7) & ~7u);
}

static inline __u32 xp_values_bytes(__u32 size) {
    return (sizeof(size) + size + 7) & ~7u;
}

#endif
