/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Finds the file or the socket behind a descriptor of the current thread. It needs no common.c. The
 * offsets in capitals come from the kernel's BTF, if it has any. */

#include "records.h"

#ifdef TASK_FILES

enum { AF_UNIX = 1, AF_INET = 2, AF_INET6 = 10, SOCK_STREAM = 1 };
enum { MODE_TYPE = 0170000, MODE_SOCKET = 0140000, MODE_FIFO = 0010000 };
/* These are offsets in struct sock, whose start has not changed since Linux 3. */
enum { SOCK_PORTS = 12, SOCK_FAMILY = 16 };

static __always_inline void *pointer_at(void *base, u64 offset) {
    void *found = NULL;
    bpf_probe_read_kernel(&found, sizeof(found), base + offset);
    return found;
}

/* Reads a member of up to 32 bits. The caller casts away what lies beyond a smaller one. */
static __always_inline u32 number_at(void *base, u64 offset) {
    u32 found = 0;
    bpf_probe_read_kernel(&found, sizeof(found), base + offset);
    return found;
}

/* Returns the file that a descriptor of the current thread refers to, or NULL. */
static __always_inline void *file_of(u32 fd) {
    void *table = pointer_at(pointer_at((void *)bpf_get_current_task(), TASK_FILES), FILES_TABLE);
    /* The table starts with its size. */
    u64 words[TABLE_FDS / 8 + 1];
    bpf_probe_read_kernel(words, sizeof(words), table);
    return fd < (u32)words[0] ? pointer_at((void *)words[TABLE_FDS / 8], (u64)fd * 8) : NULL;
}

static __always_inline bool is_socket(void *inode) {
    return (number_at(inode, INODE_MODE) & MODE_TYPE) == MODE_SOCKET;
}

/* Returns the struct sock of a file that is a socket. */
static __always_inline void *sock_of(void *file) {
    return pointer_at(pointer_at(file, FILE_PRIVATE), SOCKET_SOCK);
}

static __always_inline u16 family_of(void *sock) {
    return number_at(sock, SOCK_FAMILY);
}

static __always_inline void read_peer(struct xp_peer *peer, void *sock) {
    peer->family = family_of(sock);
    peer->port = number_at(sock, SOCK_PORTS);
    bpf_probe_read_kernel(peer->address, sizeof(peer->address),
                          peer->family == AF_INET6 ? sock + SOCK_ADDRESS6 : sock);
}

#endif
