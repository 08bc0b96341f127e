/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Tells the agent's drain when an http:request arrived.
 *
 * As a handler starts, the agent calls getsockopt on its connection, with a ticket as the sixth
 * argument, which the kernel ignores. This program files the time of arrival under that ticket, and
 * the drain looks it up. Nothing is written into the target. This file comes after arrivals.c, and
 * needs no common.c. */
#define BPF_LICENSE GPL

BPF_TABLE("lru_hash", u64, u64, tickets, 131072);

/* Returns when a socket's request arrived, or else when the handshake did for which it queued. */
static __always_inline u64 take_start(void *sock) {
    u64 ns = take_arrival(sock);
    struct arrival *note = arrival_at(sock);
    if (!ns || !note || family_of(sock) == AF_UNIX)
        return ns;
    u64 hello_ns = note->hello_ns;
    note->hello_ns = 0;
    return was_handshake_queued(hello_ns, note->answered_ns, ns) ? hello_ns : ns;
}

int on_ticket(struct bpf_raw_tracepoint_args *context) {
    if (context->args[1] != SYS_GETSOCKOPT)
        return 0;
    void *kernel_regs = (void *)context->args[0];
    u64 ticket = (u64)pointer_at(kernel_regs, sizeof(u64) * REG_ARG5);
    if (ticket >> 48 != TICKET_MARK)
        return 0;
    void *file = file_of(number_at(kernel_regs, sizeof(u64) * REG_ARG0));
    u64 ns = file && is_socket(pointer_at(file, FILE_INODE)) ? take_start(sock_of(file)) : 0;
    if (ns)
        tickets.update(&ticket, &ns);
    return 0;
}
