/* SPDX-License-Identifier: Apache-2.0 */
/* Defines the records that the agent's drain gives the writer, and the keys of their templates.
 *
 * The templates are in agent/event_templates.py, which also lists the steps to add a source. */
#ifndef XPROBE_AGENT_RECORDS_H
#define XPROBE_AGENT_RECORDS_H

#include "protocol.h"
#include "writer.h"

/* Lists the optional parts of an event. Events with different parts have different templates. */
enum xp_part {
    XP_WITH_CUT_NAME = 1,
    XP_WITH_HITS = 2,
    XP_WITH_DOMAIN = 4,
    XP_WITH_ASYNC = 8,
    XP_WITH_CATEGORY = 16,
    XP_WITH_CATEGORY_NAME = 32,
    XP_WITH_COLOR = 64,
    XP_WITH_OWN_CLOCK = 128,
    XP_WITH_CORRELATION_ID = 256,
    XP_WITH_DEVICE = 512,
    XP_WITH_STREAM = 1024,
    XP_WITH_DIRECTION = 2048,
    XP_WITH_PEERS = 4096,
    XP_WITH_GRAPH = 8192,
    XP_WITH_LABEL = 16384,
    XP_WITH_WAITING = 32768,
    XP_WITH_SEQUENCE = 65536,
    XP_WITH_COPIES = 131072,
    XP_WITH_STATUS = 262144,
    XP_WITH_METHOD = 524288,
    XP_WITH_PATH = 1048576,
};

/* Chooses a template. Each field may take only a few values, whatever the ring holds, since every
 * new key runs Python and takes memory for the rest of the recording. */
struct xp_template_key {
    __u8 entry_type;
    __u8 phase;
    /* It is an xp_payload_type for NVTX, an xp_gpu_kind for the GPU, and a mask of values for
     * Python or of attributes for PyTorch. */
    __u8 subtype;
    /* It is the cause of a page migration, the access of a page fault, or a run's xp_waker. */
    __u8 code;
    __u32 parts;
};

/* Holds a thread's running totals of probe hits, and of the time that they have cost it. */
struct xp_hit_totals {
    __u64 count;
    __u64 cost_ns;
};

struct xp_nvtx_record {
    struct xp_event_head head;
    struct xp_chars name;
    struct xp_chars domain;
    struct xp_chars category_name;
    struct xp_hit_totals hits;
    struct xp_details details;
};

struct xp_python_record {
    struct xp_event_head head;
    struct xp_chars name;
    struct xp_chars main; /* This is the other name of the module `__main__`. */
    struct xp_hit_totals hits;
    __u64 collected;
    __u32 generation;
};

struct xp_call_record {
    struct xp_python_record python;
    struct xp_chars values[XP_MOST_VALUES]; /* These are JSON. */
};

/* Describes an end of a task's run, or a sample of where the task waited. */
struct xp_task_record {
    struct xp_event_head head;
    struct xp_chars label;
    __u64 task;
    __s64 ready_ns;
    __s64 waiting_ns;
    __u64 waker_task;
    __u32 waker;
    __u32 stack;
};

struct xp_http_record {
    struct xp_event_head head;
    struct xp_chars method;
    struct xp_chars path;
    __u64 waited_ns;
    __u32 status;
};

struct xp_torch_record {
    struct xp_event_head head;
    struct xp_chars name;
    struct xp_hit_totals hits;
    struct xp_torch_details details;
    /* Each xp_torch_attribute is in one of these two. */
    struct xp_chars texts[XP_TORCH_ATTRIBUTES];
    __u64 numbers[XP_TORCH_ATTRIBUTES];
};

struct xp_gpu_record {
    struct xp_event_head head;
    struct xp_chars escaped_name;
    struct xp_chars direction;
    __u64 correlation_id;
    struct xp_gpu gpu;
};

#endif
