/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Looks at a syscall on a socket: its connection, its buffers and its flags. */

#include "requests/request_records.h"

/* Describes a syscall of a recorded thread on a socket. */
struct socket_call {
    struct xp_control *settings;
    struct xp_record ids;
    void *kernel_regs;
    u32 role;
    u64 inode;
    void *file;
    u64 arguments[4];
};

BPF_TABLE("array", u32, u32, connection_roles, XP_SYSCALL_SLOTS);

static __always_inline u32 connection_role(u64 number) {
    u32 key = number;
    u32 *role = connection_roles.lookup(&key);
    return role ? *role : XP_DOES_NOTHING;
}

/* Copies a call's first four arguments. Each read of the kernel's memory has a high fixed cost. */
static __always_inline void read_arguments(struct socket_call *call) {
    enum { FIRST = REG_ARG0 < REG_ARG3 ? REG_ARG0 : REG_ARG3, LAST = REG_ARG0 + REG_ARG3 - FIRST };
    u64 regs[LAST - FIRST + 1];
    bpf_probe_read_kernel(regs, sizeof(regs), call->kernel_regs + sizeof(u64) * FIRST);
    call->arguments[0] = REG_KEPT_ARG0 == REG_ARG0
                             ? regs[REG_ARG0 - FIRST]
                             : (u64)pointer_at(call->kernel_regs, sizeof(u64) * REG_KEPT_ARG0);
    call->arguments[1] = regs[REG_ARG1 - FIRST];
    call->arguments[2] = regs[REG_ARG2 - FIRST];
    call->arguments[3] = regs[REG_ARG3 - FIRST];
}

static __always_inline bool is_stream(void *sock) {
    u16 family = family_of(sock);
    return (u16)number_at(sock, SOCK_TYPE) == SOCK_STREAM &&
           (family == AF_UNIX || family == AF_INET || family == AF_INET6);
}

/* Says whether a socket came from a listening one, whose backlog or address it then has. */
static __always_inline bool is_accepted(void *sock) {
    if (family_of(sock) != AF_UNIX)
        return number_at(sock, SOCK_BACKLOG);
    /* An address starts with the count of its holders. A client seldom has one of its own. */
    void *address = pointer_at(sock, UNIX_ADDRESS);
    return address &&
           (number_at(address, 0) > 1 || !pointer_at(pointer_at(sock, UNIX_PEER), UNIX_ADDRESS));
}

/* Fills in the rest of a call, and says whether it is a recorded thread's, on a socket. */
static __always_inline bool find_socket(struct socket_call *call, s64 accepted) {
    if (!(call->settings = recording(&call->ids)))
        return false;
    read_arguments(call);
    void *file = file_of(call->role == XP_DOES_ACCEPT ? accepted : call->arguments[0]);
    void *inode = pointer_at(file, FILE_INODE);
    if (!file || !is_socket(inode) || is_32_bit(call->kernel_regs))
        return false;
    call->inode = (u64)pointer_at(inode, INODE_NUMBER);
    call->file = file;
    return true;
}

/* Says whether a read takes data from its socket, and does not only look. */
static __always_inline bool takes_data(const struct socket_call *call) {
    enum { MSG_PEEK = 2, MSG_ERRQUEUE = 0x2000 };
    if (call->role != XP_DOES_RECVFROM && call->role != XP_DOES_RECVMSG)
        return true;
    u64 flags = call->role == XP_DOES_RECVFROM ? call->arguments[3] : call->arguments[2];
    return !(flags & (MSG_PEEK | MSG_ERRQUEUE));
}

/* Returns the first of a call's buffers, and lowers `size` to how many bytes are there. */
static __always_inline const u8 *first_buffer(const struct socket_call *call, u64 *size) {
    enum { VECTORS_OF_MESSAGE = 16 };
    const u8 *place = (const u8 *)call->arguments[1];
    u32 role = call->role;
    if (role == XP_DOES_READ || role == XP_DOES_RECVFROM || role == XP_DOES_WRITE)
        return place;
    if (role == XP_DOES_RECVMSG || role == XP_DOES_SENDMSG)
        bpf_probe_read_user(&place, sizeof(place), place + VECTORS_OF_MESSAGE);
    u64 vector[2] = {};
    if (role != XP_DOES_SENDFILE)
        bpf_probe_read_user(vector, sizeof(vector), place);
    *size = vector[1] < *size ? vector[1] : *size;
    return (const u8 *)vector[0];
}

/* Says whether another descriptor, in this process or in another, keeps a file open. */
static __always_inline bool has_other_holder(void *file) {
#ifdef FILE_OTHER_HOLDERS
    return number_at(file, FILE_OTHER_HOLDERS) > 0;
#elif defined(FILE_HOLDERS)
    return number_at(file, FILE_HOLDERS) > 1;
#else
    return false;
#endif
}
