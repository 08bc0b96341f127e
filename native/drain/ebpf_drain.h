/* SPDX-License-Identifier: Apache-2.0 */
/* Hands the records of a BPF ring to the writer. Python's ctypes are made from this header. */
#ifndef XPROBE_EBPF_DRAIN_H
#define XPROBE_EBPF_DRAIN_H

#include "writer.h"

/* The writer finds a value null by this bit of `unreadable`, shifted left by the value's number. */
enum { XP_FIRST_VALUE_IS_NULL = 1 << 16 };

struct xp_drain;
struct xp_value_counts;

/* Makes a drain for a BPF ring. Returns NULL, with errno set, on failure. The ring's descriptor
 * stays the caller's, and so does `counts`. */
XP_EXPORT struct xp_drain *xp_drain_create(int ring_fd, __u64 ring_bytes,
                                           struct xp_value_counts *counts);
XP_EXPORT void xp_drain_destroy(struct xp_drain *drain);

/* Writes one batch, and returns nonzero if more is waiting. The key of a record's template is
 * slot * XP_RECORD_TYPES + record_type, with its `values_at` in the upper half. */
XP_EXPORT int xp_drain_read(struct xp_drain *drain, struct xp_writer *writer);

/* Calls each empty function of calibration.c, and getpid, `rounds` times. */
XP_EXPORT void xp_calibration_run(int rounds);
/* Returns how long getpid takes, with whatever hooks it has at present. */
XP_EXPORT __u64 xp_calibration_getpid_ns(void);

#endif
