/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Notes when data reaches a socket that had none to read, which is when a request arrives.
 *
 * A connection that has not been accepted belongs to no process yet, so this sees every socket of
 * the host. It therefore takes no lock and allocates nothing: each socket has one place in an
 * array, which another may take from it. This file comes after descriptors.c. */

enum { ARRIVAL_BITS = 17 };
/* TLS takes less time than this to answer a handshake that did not have to queue. */
enum { QUEUED_HANDSHAKE_NS = 5000000 };

struct arrival {
    u64 sock;
    u64 ns;
    u64 earlier_ns; /* of the note before, if nobody took that */
    u32 sequence;   /* TCP's number for the data's first byte */
    u32 taken_at;   /* TCP's next number, plus 1, when the note was taken; or else 0 */
#ifdef TICKET_MARK
    /* These are for tickets.c, which sees no reads: when the connection's first data came, when the
     * server answered that, and the number of its first byte. */
    u64 hello_ns;
    u64 answered_ns;
    u64 hello_sequence;
#endif
};

BPF_TABLE("array", u32, struct arrival, arrivals, 1 << ARRIVAL_BITS);

static __always_inline struct arrival *arrival_at(void *sock) {
    u32 index = (u64)sock * 0x9e3779b97f4a7c15 >> (64 - ARRIVAL_BITS);
    return arrivals.lookup(&index);
}

static __always_inline void note_arrival(void *sock, u32 sequence) {
    struct arrival *note = arrival_at(sock);
    if (!note)
        return;
    note->earlier_ns = note->sock == (u64)sock && !note->taken_at ? note->ns : 0;
    note->ns = bpf_ktime_get_ns();
    note->sequence = sequence;
    note->taken_at = 0;
    note->sock = (u64)sock;
}

/* Says whether a request waited mostly for its server to take up its TLS handshake. */
static __always_inline bool was_handshake_queued(u64 hello_ns, u64 taken_up_ns, u64 request_ns) {
    s64 waited_ns = taken_up_ns - hello_ns;
    return hello_ns && waited_ns >= QUEUED_HANDSHAKE_NS && request_ns >= taken_up_ns &&
           request_ns - taken_up_ns <= waited_ns;
}

#ifdef TICKET_MARK
static __always_inline void note_handshake(void *sock, u32 sequence) {
    struct arrival *note = arrival_at(sock);
    if (!note)
        return;
    u64 received = (u64)pointer_at(sock, TCP_BYTES_RECEIVED);
    if (!received) {
        note->hello_ns = note->ns;
        note->hello_sequence = sequence;
        note->answered_ns = 0;
    } else if (note->hello_sequence != (u32)(sequence - received)) {
        note->hello_ns = 0;
    } else if (note->hello_ns && !note->answered_ns) {
        note->answered_ns = (u64)pointer_at(sock, TCP_LAST_SENT);
    }
}
#else
#define note_handshake(sock, sequence)
#endif

/* Runs for each segment of an established connection, before the kernel queues it. */
int on_tcp_segment(struct bpf_raw_tracepoint_args *context) {
    void *sock = (void *)context->args[0];
    /* TCP keeps a segment's first number and the one after its last at the start of `cb`. */
    u64 numbers = (u64)pointer_at((void *)context->args[1], PACKET_CONTROL);
    if ((u32)numbers == numbers >> 32)
        return 0;
    u32 next = number_at(sock, TCP_RECEIVED);
    if (next == number_at(sock, TCP_COPIED)) {
        note_arrival(sock, next);
        note_handshake(sock, next);
    }
    return 0;
}

/* Runs once data has been queued on any socket. Linux has this tracepoint from 6.3. */
int on_data_ready(struct bpf_raw_tracepoint_args *context) {
    void *sock = (void *)context->args[0];
    if (family_of(sock) == AF_UNIX && number_at(sock, SOCK_QUEUE + QUEUE_LENGTH) <= 1)
        note_arrival(sock, 0);
    return 0;
}

/* Returns when the data arrived that has just been read from a socket, or 0 if that is unknown. */
static __always_inline u64 take_arrival(void *sock) {
    enum { MOST_UNASKED_BYTES = 64 << 20 };
    struct arrival *note = arrival_at(sock);
    if (!note || note->sock != (u64)sock)
        return 0;
    if (family_of(sock) == AF_UNIX) {
        u64 ns = note->taken_at ? 0 : note->ns;
        note->taken_at = 1;
        return ns;
    }
    u32 read_bytes = number_at(sock, TCP_COPIED) - note->sequence;
    if (!read_bytes) {
        /* The note is of newer data, which came just after the read. */
        u64 ns = note->earlier_ns;
        note->earlier_ns = 0;
        return ns;
    }
    /* Requests that came together share a note. If more has come since, its note was missed. */
    u32 next = number_at(sock, TCP_RECEIVED) + 1;
    if (read_bytes > MOST_UNASKED_BYTES || (note->taken_at && note->taken_at != next))
        return 0;
    note->taken_at = next;
    return note->ns;
}
