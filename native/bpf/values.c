/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Reads the values of `--value` for uprobes.c and syscalls.c, and tests them against `--where`.
 *
 * A library may be loaded after the programs, so what to read is data: a list of steps for each end
 * of a span, from collectors/ebpf/values/steps.py. VALUES is how many values the recording has.
 * Without it, each function here does nothing, and the compiler removes its calls. */

/* Says what has become of a span's begin. */
enum fate {
    FATE_USUAL = 0,
    FATE_DEFERRED = 1, /* it is written with its end, when more is known */
    FATE_LEFT_OUT = 2, /* it failed a condition, so neither end is written */
};

#ifdef VALUES

/* A record is copied to just before its values, so that both go to the ring in one piece. The
 * longest is `struct file_end`. */
enum { RECORD_ROOM = 208 };
/* The text starts this far into the values. */
enum { TEXT_AT = sizeof(struct xp_values) + VALUES * sizeof(u64) };
enum { TEXT_BYTES = VALUES * XP_LONGEST_VALUE_BYTES };

/* Holds the values of one call while they are read, and until its end if they are needed there.
 * Uprobe programs can be preempted, so calls cannot share a buffer, even on one CPU. */
struct value_buffer {
    u64 span_id;
    u64 opened_ns;
    u64 words[XP_WORDS];
    u64 unknown_words; /* a bit for each word that has no value */
    u32 next_step;
    u32 text_size;
    u8 why_unknown; /* the state of a value that needs such a word */
    u8 pending;     /* a bit for each value that is tried again at the end */
    u8 is_held;     /* it stays with its call until the end */
    u8 is_kept;     /* its map entry is reused, not deleted, once it is closed */
    u8 is_deferred;
    u8 padding[3];
    char room[RECORD_ROOM];
    struct xp_values values;
    u64 cells[VALUES];
    /* The last string is read with the byte that shows it to be too long, and a NUL. */
    char text[TEXT_BYTES + 16];
};

/* As with frames, reusing an entry costs far less than inserting one. */
enum { KEPT_BUFFERS = VALUE_BUFFERS / 4 };

BPF_F_TABLE("array", u32, struct xp_reading, readings, SLOTS, BPF_F_MMAPABLE);
BPF_F_TABLE("array", u32, struct xp_step, steps, STEPS, BPF_F_MMAPABLE);
BPF_TABLE("lru_hash", struct frame_key, struct value_buffer, value_buffers, VALUE_BUFFERS);
BPF_TABLE("array", u32, struct value_buffer, empty_buffer, 1);

/* Returns `number`, or `most` if that is less. Older verifiers do not carry a bound from one copy
 * of a value to another, so the barriers make the compiler test the very register that it returns.
 */
static __always_inline u64 at_most(u64 number, u64 most) {
    asm volatile("" : "+r"(number));
    if (number > most)
        number = most;
    asm volatile("" : "+r"(number));
    return number;
}

/* Nothing is mapped at a low address. Finding that out by a fault would take a microsecond. */
static __always_inline bool is_null(u64 address) {
    return address < 4096;
}

/* Appends a string to the buffer's text, and writes its place to `cell`. Returns its state. */
static __always_inline u8 read_string(struct value_buffer *buffer, const struct xp_step *step,
                                      u64 address, u64 *cell) {
    u64 start = at_most(buffer->text_size, TEXT_BYTES - XP_LONGEST_VALUE_BYTES);
    s64 size = buffer->words[XP_WORD_LENGTH];
    if (step->action == XP_STEP_STRING) {
        if (is_null(address))
            return XP_VALUE_NULL_POINTER;
        u64 most = at_most(step->size, XP_LONGEST_VALUE_BYTES + 1);
        size = (int)bpf_probe_read_user_str(&buffer->text[start], most + 1, (void *)address) - 1;
        if (size < 0)
            return XP_VALUE_BAD_ADDRESS;
    } else if (size < 0) {
        return XP_VALUE_NEGATIVE_LENGTH;
    } else if (size && is_null(address)) {
        return XP_VALUE_NULL_POINTER;
    } else if (size &&
               bpf_probe_read_user(&buffer->text[start], at_most(size, XP_LONGEST_VALUE_BYTES),
                                   (void *)address)) {
        return XP_VALUE_BAD_ADDRESS;
    }
    u64 is_cut = size > XP_LONGEST_VALUE_BYTES;
    u64 kept = is_cut ? XP_LONGEST_VALUE_BYTES : size;
    buffer->text_size = start + kept;
    *cell = (TEXT_AT + start) | kept << 16 | is_cut << 32;
    return is_cut ? XP_VALUE_CUT : XP_VALUE_READ;
}

/* Returns what differs between a string and up to eight bytes of a literal, or 0. */
static __always_inline u64 difference(struct value_buffer *buffer, const struct xp_step *step,
                                      u64 cell) {
    u64 text = *(u64 *)&buffer->text[at_most((u16)cell - TEXT_AT + step->offset, TEXT_BYTES)];
    return ((text ^ step->literal) & step->extent) | ((cell >> 16) ^ step->size);
}

/* Takes a step that reads or computes something. Returns the state of its value. */
static __always_inline u8 compute(struct value_buffer *buffer, const struct xp_step *step,
                                  u64 *cell) {
    u64 source = step->source % XP_WORDS, target = step->target % XP_WORDS;
    if (buffer->unknown_words >> source & 1)
        return buffer->why_unknown;
    buffer->unknown_words &= ~(1ULL << target);
    u64 word = buffer->words[source], sum = word + step->offset;
    u64 *result = &buffer->words[target];
    if (step->action == XP_STEP_EXTRACT) {
        u64 top = sum << step->bits_above;
        *result = step->is_signed ? (s64)top >> step->bits_unused : top >> step->bits_unused;
        *cell = *result;
    } else if (step->action == XP_STEP_LOAD) {
        if (is_null(sum))
            return XP_VALUE_NULL_POINTER;
        *result = 0;
        if (bpf_probe_read_user(result, at_most(step->size, sizeof(*result)), (void *)sum))
            return XP_VALUE_BAD_ADDRESS;
    } else {
        return read_string(buffer, step, sum, cell);
    }
    return XP_VALUE_READ;
}

/* Takes one step, and returns false if it is a condition that fails. */
static __always_inline bool take_step(struct value_buffer *buffer, const struct xp_step *step) {
    u64 value = at_most(step->value, VALUES - 1);
    u8 *state = &buffer->values.states[value];
    u64 *cell = &buffer->cells[value];
    if ((buffer->pending >> value & 1) != step->is_second_try)
        return true;
    if (step->action == XP_STEP_REQUIRE) {
        bool is_within = buffer->words[XP_WORD_RESULT] - step->literal <= step->extent;
        return *state <= XP_VALUE_CUT && is_within != step->is_negated;
    }
    if (step->action == XP_STEP_COMPARE) {
        u64 before = step->offset ? buffer->words[XP_WORD_RESULT] : 0;
        buffer->words[XP_WORD_RESULT] = before | difference(buffer, step, *cell);
    } else if (step->action == XP_STEP_POSTPONE) {
        if (*state == XP_VALUE_BAD_ADDRESS) {
            buffer->pending |= 1 << value;
            *state = XP_VALUE_READ;
        }
    } else if (*state == XP_VALUE_READ) {
        *state = compute(buffer, step, cell);
    }
    return true;
}

/* Takes the steps from `next_step` on, and returns whether every condition among them holds.
 *
 * This is a global function, which the verifier checks once, however many paths lead to it. */
int call_take_steps(struct value_buffer *buffer) {
    if (!buffer)
        return 0;
#pragma nounroll
    for (u64 turn = 0; turn < XP_MOST_STEPS; turn++) {
        u32 index = buffer->next_step++;
        struct xp_step *step = steps.lookup(&index);
        if (!step || step->action == XP_STEP_STOP)
            break;
        if (!take_step(buffer, step))
            return 0;
    }
    return 1;
}

/* This number is no helper's. collectors/ebpf/kernel/callbacks.py makes each call of it one of the
 * function above, and tells the verifier the size of the argument. */
static int (*take_steps)(struct value_buffer *buffer) = (void *)(0x78700000 +
                                                                 sizeof(struct value_buffer));

/* Returns the key of the buffer for a syscall or an instant. A thread has only one at a time. */
static __always_inline struct frame_key thread_key(void) {
    return (struct frame_key){.stack = bpf_get_current_task()};
}

static __always_inline bool is_left_out(u8 fate) {
    return fate == FATE_LEFT_OUT;
}

/* Returns the buffer at `key`, which is added if there is none. It may hold an earlier call's. */
static __always_inline struct value_buffer *buffer_at(struct xp_control *settings,
                                                      struct frame_key *key) {
    u32 zero = 0;
    struct value_buffer *buffer = value_buffers.lookup(key);
    if (buffer)
        return buffer;
    struct value_buffer *empty = empty_buffer.lookup(&zero);
    if (empty)
        value_buffers.update(key, empty);
    buffer = value_buffers.lookup(key);
    if (buffer && settings->kept_buffers < KEPT_BUFFERS) {
        buffer->is_kept = true;
        __sync_fetch_and_add(&settings->kept_buffers, 1);
    }
    return buffer;
}

/* Forgets an earlier call's values. */
static __always_inline void clear_values(struct value_buffer *buffer) {
    *(u64 *)buffer->values.states = 0;
    buffer->span_id = buffer->unknown_words = buffer->text_size = buffer->pending = 0;
}

/* Returns the time at which reading begins, if anything will count what it costs. */
static __always_inline u64 start_timing(void) {
#ifdef COUNTS_HITS
    return bpf_ktime_get_ns();
#else
    return 0;
#endif
}

/* Returns the buffer for a begin or an instant, or NULL if its slot reads nothing there. */
static __always_inline struct value_buffer *open_begin_values(struct xp_control *settings,
                                                              struct frame_key *key, u32 slot) {
    struct xp_reading *reading = readings.lookup(&slot);
    if (!reading || !(reading->begin_step || reading->is_held))
        return NULL;
    u64 opened_ns = start_timing();
    struct value_buffer *buffer = buffer_at(settings, key);
    if (!buffer)
        return NULL;
    clear_values(buffer);
    buffer->opened_ns = opened_ns;
    buffer->next_step = reading->begin_step;
    buffer->is_held = reading->is_held;
    buffer->is_deferred = reading->is_deferred;
    return buffer;
}

/* Gives the steps their first `count` words: registers, or arguments. `count` is a constant, and
 * `unknown` has a bit for each word that could not be read. */
static __always_inline void set_words(struct value_buffer *buffer, const u64 *words, int count,
                                      u64 unknown) {
    if (!buffer)
        return;
#pragma unroll
    for (int index = 0; index < count; index++)
        buffer->words[index] = ((const volatile u64 *)words)[index];
    buffer->unknown_words = unknown;
    buffer->why_unknown = XP_VALUE_BAD_ADDRESS;
}

static __always_inline void count_left_out(u32 slot) {
    struct xp_counters *counters = slot_counters.lookup(&slot);
    if (counters)
        __sync_fetch_and_add(&counters->left_out, 1);
}

/* Reads the values of a begin or an instant, and returns its fate. */
static __always_inline u8 read_begin_values(struct value_buffer *buffer,
                                            const struct xp_record *begin) {
    if (!buffer)
        return FATE_USUAL;
    buffer->span_id = begin->span_id;
    if (take_steps(buffer))
        return buffer->is_deferred | (buffer->pending != 0);
    count_left_out(begin->slot);
    buffer->is_held = false;
    return FATE_LEFT_OUT;
}

/* Returns the buffer for an end, or NULL if its slot has no use for one there. */
static __always_inline struct value_buffer *
open_end_values(struct xp_control *settings, struct frame_key *key, const struct xp_record *end) {
    u32 slot = end->slot;
    struct xp_reading *reading = readings.lookup(&slot);
    if (!reading || !(reading->end_step || reading->is_held))
        return NULL;
    u64 opened_ns = start_timing();
    struct value_buffer *buffer = buffer_at(settings, key);
    if (!buffer)
        return NULL;
    if (buffer->span_id != end->span_id) {
        clear_values(buffer);
        buffer->unknown_words = ~(1ULL << XP_WORD_ZERO);
        buffer->why_unknown = XP_VALUE_NO_BEGIN;
        /* So many calls were open that this one's buffer has been evicted. */
        if (reading->is_held && end->record_type != XP_RECORD_UNMATCHED_END)
            __builtin_memcpy(buffer->values.states, &reading->states_if_evicted, sizeof(u64));
    }
    buffer->opened_ns = opened_ns;
    buffer->next_step = reading->end_step;
    buffer->is_held = false;
    return buffer;
}

/* Reads the values of an end, and returns whether its span is to be written. */
static __always_inline bool read_end_values(struct value_buffer *buffer,
                                            const struct xp_record *end, u64 returned) {
    if (!buffer)
        return true;
    buffer->words[XP_WORD_RETURNED] = returned;
    buffer->unknown_words &= ~(1ULL << XP_WORD_RETURNED);
    if (end->record_type == XP_RECORD_TAIL_CALL_END) {
        buffer->unknown_words |= 1ULL << XP_WORD_RETURNED;
        buffer->why_unknown = XP_VALUE_TAIL_CALL;
    }
    if (take_steps(buffer))
        return true;
    count_left_out(end->slot);
    return false;
}

/* Adds the time since the buffer was opened to the thread's totals. It varies too much with the
 * values for calibration to find. `begin` is NULL, or a begin whose timestamp comes after it. */
static __always_inline void count_reading(struct value_buffer *buffer, struct xp_record *begin) {
#ifdef COUNTS_HITS
    if (!buffer)
        return;
    u64 cost_ns = (begin ? begin->ts_ns : bpf_ktime_get_ns()) - buffer->opened_ns;
    u32 thread = bpf_get_current_pid_tgid();
    struct xp_hits *hits = thread_hits.lookup(&thread);
    if (hits)
        hits->cost_ns += cost_ns;
    if (begin)
        begin->hits.cost_ns += cost_ns;
#endif
}

/* Reads the values at the end of a span. `write` has the XP_WANT_* flags of the ends that would be
 * written if it had no values, and the result has those that are. */
static __always_inline u64 read_span_values(struct value_buffer *buffer,
                                            struct xp_control *settings,
                                            const struct xp_record *end, u64 returned, u8 fate,
                                            u64 write) {
    if (fate == FATE_DEFERRED && settings->mode == XP_MODE_EVENTS)
        write = wanted(end->slot);
    /* The begin has been written, so its strings need not go to the ring again. */
    if (buffer && !(write & XP_WANT_BEGIN))
        buffer->text_size = 0;
    if (write && !read_end_values(buffer, end, returned))
        write = 0;
    count_reading(buffer, NULL);
    return write;
}

/* Writes a record to the ring, followed by its values if it has any. `size` is a constant. */
static __always_inline void emit_with_values(struct xp_control *settings, void *record, u64 size,
                                             struct value_buffer *buffer) {
    if (!buffer) {
        emit(settings, record, size);
        return;
    }
    u64 words = (size + 7) / 8;
    u64 *copy = (u64 *)&buffer->room[RECORD_ROOM - 8 * words];
#pragma unroll
    for (u64 index = 0; index < words; index++)
        copy[index] = ((u64 *)record)[index];
    ((struct xp_record *)copy)->values_at = words;
    emit(settings, copy, 8 * words + TEXT_AT + at_most(buffer->text_size, TEXT_BYTES));
}

/* Frees a buffer, unless it is held for the end of its call. */
static __always_inline void close_values(struct value_buffer *buffer, struct frame_key *key) {
    if (!buffer || buffer->is_held)
        return;
    buffer->span_id = 0;
    if (!buffer->is_kept)
        value_buffers.delete(key);
}

/* Writes an end whose begin was not seen, if the values that it can have pass. */
static __always_inline void emit_unmatched(struct xp_control *settings, struct xp_record *end,
                                           u64 size, struct frame_key *key, u64 returned) {
    struct value_buffer *buffer = open_end_values(settings, key, end);
    if (read_end_values(buffer, end, returned))
        emit_with_values(settings, end, size, buffer);
    close_values(buffer, key);
}

#else

struct value_buffer;
#define thread_key()                                                                               \
    {                                                                                              \
    }
#define is_left_out(fate) false
#define open_begin_values(settings, key, slot) NULL
#define set_words(buffer, words, count, unknown)
#define read_begin_values(buffer, begin) FATE_USUAL
#define open_end_values(settings, key, end) NULL
#define read_span_values(buffer, settings, end, returned, fate, write) (write)
#define count_reading(buffer, begin)
#define emit_with_values(settings, record, size, buffer) emit(settings, record, size)
#define close_values(buffer, key)
#define emit_unmatched(settings, end, size, key, returned) emit(settings, end, size)

#endif
