/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Defines what the programs of this folder share with Python. */
#ifndef XPROBE_REQUEST_RECORDS_H
#define XPROBE_REQUEST_RECORDS_H

#include "../records.h"

/* Says what a syscall does to a connection. These are the values of the map `connection_roles`. */
enum xp_connection_role {
    XP_DOES_NOTHING = 0,
    XP_DOES_READ = 1,
    XP_DOES_RECVFROM = 2,
    XP_DOES_READV = 3,
    XP_DOES_RECVMSG = 4,
    XP_DOES_WRITE = 5, /* from the buffer and the size in its second and third arguments */
    XP_DOES_WRITEV = 6,
    XP_DOES_SENDMSG = 7,
    XP_DOES_SENDFILE = 8,
    XP_DOES_SHUTDOWN = 9,
    XP_DOES_CLOSE = 10,
    XP_DOES_ACCEPT = 11,
};

/* Says why Python asks on_sweep to look at a connection. */
enum xp_sweep {
    XP_SWEEP_SILENT = 0, /* its `done_ns` has passed, or its request is of an earlier window */
    XP_SWEEP_GONE = 1,   /* its process has ended, or it has nothing left to write */
    XP_SWEEP_LAST = 2,   /* the recording has ended */
};

enum xp_request_limit {
    XP_MOST_CONNECTIONS = 65536,
    /* A sweep waits this long after `done_ns`, for a program that is just extending the reply. */
    XP_SWEEP_MARGIN_NS = 100000000,
    /* This bit of a record's `unreadable` says that the time of arrival is not known. */
    XP_NO_ARRIVAL = 1,
};

/* Describes a request, from its first read until its span is written. */
struct xp_open_request {
    __u64 done_ns; /* a later write is no part of its reply; 0 if no silence ends the reply */
    __u32 pid;
    __u32 reader;
    __u64 span_id; /* 0 if there is no request */
    __u64 read_ns;
    __u64 arrived_ns;     /* or 0 */
    __u64 last_read_ns;   /* of its latest part */
    __u64 paused_ns;      /* for which the server waited for its later parts */
    __u64 written_ns;     /* of the latest write of its reply, or 0 */
    __u64 listens_ns;     /* when the server went back to reading after that write, or 0 */
    __u64 longest_gap_ns; /* between two writes of its reply */
    __u32 gaps;
    __u16 is_unclear; /* a write may be the rest of its reply, or a message that nobody asked for */
    __u16 has_status; /* its reply has had HTTP's final status */
    __u32 writer;
    __u32 opening; /* its first four bytes */
    __u32 bytes;
    __u16 ends_in_newline;
    __u16 overlaps;
};

/* Describes an accepted connection. The map `connections` has these by inode number. */
struct xp_connection {
    struct xp_open_request request;
    __u64 swept_id; /* of the last span that a sweep has written */
    /* These say when a TLS handshake arrived and was read, until the first request. */
    __u64 hello_ns;
    __u64 hello_read_ns;
    struct xp_peer peer;
    __u16 overlaps; /* how often its requests were seen to be under way at once */
    __u16 speaks_http;
};

/* Both ends of a request's span are such a record. */
struct xp_request_record {
    struct xp_record head;
    __u64 waited_ns; /* from its arrival to its first read */
    struct xp_peer peer;
    __u32 unused;
};

#endif
