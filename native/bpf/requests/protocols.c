/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Recognises the bytes that are not one request, in the protocols where that is cheap.
 *
 * The order of reads and writes cannot show that one read held several requests, nor that an
 * exchange was only TLS's own. Nothing that is read here leaves the kernel. An *opening* is the
 * first four bytes of some data, with the first in the lowest place. */

enum { SCANNED_BYTES = 256, MOST_MESSAGES = 16 };
enum { TLS_CIPHER_CHANGE = 0x0314, TLS_ALERT = 0x0315, TLS_HANDSHAKE = 0x0316, TLS_DATA = 0x0317 };
/* TLS 1.3 disguises an alert as data of the first size. The others are those of a client's last
 * flight of the handshake. */
enum { TLS_ALERT_BYTES = 24, TLS_SHORT_FINISH_BYTES = 64, TLS_LONG_FINISH_BYTES = 80 };
#define OPENING(a, b, c, d) ((u32)(a) | (u32)(b) << 8 | (u32)(c) << 16 | (u32)(d) << 24)
/* These are the seven bytes "HTTP/1.". */
#define HTTP_1 (OPENING('H', 'T', 'T', 'P') | (u64)OPENING('/', '1', '.', 0) << 32)

struct scanned {
    u8 bytes[SCANNED_BYTES];
};

BPF_TABLE("percpu_array", u32, struct scanned, scanned_text, 1);

/* Returns up to eight bytes of the target's data from `at` on. Those beyond its end are 0. */
static __always_inline u64 bytes_at(const u8 *data, u64 size, u64 at) {
    u64 word = 0, left = size - at;
    u64 last = left < sizeof(word) ? left - 1 : sizeof(word) - 1;
    /* The mask shows an older verifier that the size is from 1 to 8. */
    asm volatile("" : "+r"(last));
    if (at < size)
        bpf_probe_read_user(&word, (last & 7) + 1, data + at);
    return word;
}

/* Says whether this opens a command in Redis's protocol, as in "*3\r\n". */
static __always_inline bool is_redis_command(u32 opening) {
    return (u8)opening == '*' && (u8)((opening >> 8) - '1') < 9;
}

static __always_inline bool is_text(u32 opening) {
    return (u8)((opening | ' ') - 'a') < 26 && (u8)(opening >> 8) >= ' ';
}

/* Reads the number of a line such as "$12\r\n", and moves `at` past that line. */
static __always_inline u64 take_redis_number(const u8 *data, u64 size, u64 *at) {
    u64 digits = bytes_at(data, size, *at + 1), number = 0, goes_on = 1;
    *at += sizeof("$\r\n") - 1;
#pragma unroll
    for (int place = 0; place < 7; place++, digits >>= 8) {
        /* Only digits have this bit. There is no branch, which would multiply the verifier's work.
         */
        goes_on &= digits >> 4;
        asm volatile("" : "+r"(goes_on));
        number += goes_on * (9 * number + (digits & 15));
        *at += goes_on;
    }
    return number;
}

static __always_inline bool has_second_redis_command(const u8 *data, u64 size) {
    u64 at = 0, arguments = take_redis_number(data, size, &at);
#pragma nounroll
    for (int taken = 0; taken < MOST_MESSAGES && at < size; taken++) {
        u64 length = take_redis_number(data, size, &at);
        at += length + 2;
        asm volatile("" : "+r"(arguments));
        if (!--arguments)
            return at < size;
    }
    return false;
}

/* Each message of PostgreSQL's has a letter and a length. Q and E each run a statement. */
static __always_inline bool has_second_postgres_request(const u8 *data, u64 size) {
    u64 at = 0, statements = 0;
#pragma nounroll
    for (int taken = 0; taken < MOST_MESSAGES && at < size; taken++) {
        u64 head = bytes_at(data, size, at);
        u8 letter = head;
        if (letter == 'Q' || letter == 'E')
            statements++;
        if (statements > 1)
            return true;
        at += 1 + __builtin_bswap32(head >> 8);
    }
    return false;
}

/* Says whether a later line opens as the first does, or an HTTP GET has something after it. */
static __always_inline bool has_second_text_request(const u8 *data, u64 size, u32 opening) {
    u32 zero = 0;
    struct scanned *text = scanned_text.lookup(&zero);
    u64 scanned = size < SCANNED_BYTES ? size : SCANNED_BYTES;
    asm volatile("" : "+r"(scanned));
    if (!text || scanned > SCANNED_BYTES || bpf_probe_read_user(text->bytes, scanned, data))
        return false;
    /* These are the last five bytes, with the oldest in the lowest place. */
    u64 window = 0, repeat = (u64)opening << 8 | '\n';
    bool is_get = opening == OPENING('G', 'E', 'T', ' ');
#pragma nounroll
    for (u64 at = 0; at < SCANNED_BYTES; at++) {
        u64 checked = at;
        asm volatile("" : "+r"(checked));
        if (checked >= size)
            break;
        window = window >> 8 | (u64)text->bytes[at] << 32;
        if (window == repeat || (is_get && (u32)window == OPENING('\r', '\n', '\r', '\n')))
            return true;
    }
    return false;
}

/* Says whether the data of one read holds more than one request. */
static __always_inline bool is_batch(const u8 *data, u64 size, u32 opening) {
    if (is_redis_command(opening))
        return has_second_redis_command(data, size);
    u8 letter = opening;
    if ((letter == 'Q' || letter == 'P' || letter == 'B') && !(opening & 0xff00))
        return has_second_postgres_request(data, size);
    return is_text(opening) && has_second_text_request(data, size, opening);
}

/* Says whether a new line, which came before any reply, opens as its request did. */
static __always_inline bool opens_another(u32 opening, u32 first) {
    return is_redis_command(first) ? is_redis_command(opening) : is_text(first) && opening == first;
}

/* Says whether this is HTTP/2's preface, or a whole frame of its headers. Its connections carry
 * many requests at once, and messages that are none. */
static __always_inline bool is_http2(const u8 *data, u64 size, u32 opening) {
    enum { FRAME_HEAD_BYTES = 9, HEADERS = 1, END_OF_HEADERS = 4 };
    if (opening == OPENING('P', 'R', 'I', ' '))
        return true;
    u32 length = __builtin_bswap32(opening) >> 8;
    if (opening >> 24 != HEADERS || !length || FRAME_HEAD_BYTES + length > size)
        return false;
    /* These are the frame's flags and its stream, which a client numbers oddly. */
    u64 rest = bytes_at(data, size, 4);
    return rest & END_OF_HEADERS && !(rest & 0xff00) && rest >> 32 & 1;
}

static __always_inline bool ends_tls_handshake(u32 opening, u64 size) {
    return (u16)opening == TLS_CIPHER_CHANGE &&
           (size == TLS_SHORT_FINISH_BYTES || size == TLS_LONG_FINISH_BYTES);
}

static __always_inline bool is_tls_alert(u32 opening, u64 size) {
    return (u16)opening == TLS_ALERT || ((u16)opening == TLS_DATA && size == TLS_ALERT_BYTES);
}

/* Says whether a client has sent only what TLS needs to open or close a connection. */
static __always_inline bool is_only_tls(u32 opening, u64 size) {
    return (u16)opening == TLS_HANDSHAKE || ends_tls_handshake(opening, size) ||
           is_tls_alert(opening, size);
}

static __always_inline bool is_tls(u32 opening) {
    return (u16)opening >= TLS_CIPHER_CHANGE && (u16)opening <= TLS_DATA;
}

/* Says whether this could open HTTP's method. A server may have read only its first letters. */
static __always_inline bool is_http_method(u32 opening) {
    u8 second = opening >> 8, third = opening >> 16;
    return (u8)((u8)opening - 'A') < 26 && (!second || (u8)(second - 'A') < 26) &&
           (!third || (u8)(third - 'A') < 26);
}

/* Says whether a write that opens with "HTTP/1.x" only asks for the rest of the request. */
static __always_inline bool is_http_continue(const u8 *data, u64 size) {
    return size == sizeof("HTTP/1.1 100 Continue\r\n\r\n") - 1 &&
           (u32)bytes_at(data, size, 8) == OPENING(' ', '1', '0', '0');
}

/* Says whether such a write turns its connection over to another protocol, such as WebSocket. */
static __always_inline bool is_http_upgrade(const u8 *data, u64 size) {
    return (u32)bytes_at(data, size, 8) == OPENING(' ', '1', '0', '1');
}

/* Says whether this is a whole message that gets no reply: PostgreSQL's goodbye, or the one with
 * which MySQL's clients close a statement. */
static __always_inline bool gets_no_reply(u32 opening, u64 size) {
    return (opening == 'X' && size == 5) || (opening == 5 && size == 9);
}
