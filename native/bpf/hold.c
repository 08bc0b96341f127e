/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Holds a thread that is about to run a file which xprobe may want to probe, and has not seen.
 *
 * The thread waits inside a sleepable uprobe program, so it gets no signal and has no tracer, and
 * none of its syscalls is interrupted. It follows family.c and uprobes.c. See
 * collectors/ebpf/processes/holds.py. */

static long (*xp_copy_from_user)(void *to, u32 size, u64 from) = (void *)148;
static long (*xp_find_vma)(void *task, u64 address, u64 callback, void *data,
                           u64 flags) = (void *)180;
static long (*xp_loop)(u32 times, u64 callback, void *data, u64 flags) = (void *)181;
static long (*xp_copy_from_task)(void *to, u32 size, u64 from, void *task, u64 flags) = (void *)191;

/* A thread waits for as long as its ticket is here. */
BPF_TABLE("hash", u32, u32, holds, 4096);
/* The files that xprobe has probed, or has found nothing to probe in. */
BPF_TABLE("lru_hash", u32, u32, judged, 16384);

enum {
    LOOP_ON = 0,
    LOOP_END = 1,
    MOST_TURNS = 1 << 23,
    MOST_LIBRARIES = 4096,
    LONGEST_PATH = 4096
};
#define LONGEST_HOLD_NS 6000000000ULL

/* bcc cannot refer to a function. collectors/ebpf/kernel/callbacks.py replaces these constants with
 * the functions of the same names, and passes each its `data` as the only parameter. */
enum callback { CALL_WAIT_TURN, CALL_CHECK_LIBRARY, CALL_NOTE_FILE, CALL_SCAN_PATH };

static __always_inline u64 callback(enum callback number) {
    u64 placeholder = 0x78706362ULL << 32 | number;
    asm volatile("" : "+r"(placeholder));
    return placeholder;
}

/* The starts of struct r_debug and struct link_map, which loaders keep for debuggers. */
struct loader_state {
    u64 version, first_library, hook;
    u32 is_changing, padding;
};

struct library {
    u64 bias, name, dynamic_section, next;
};

/* A walk through the loader's list. */
struct search {
    u64 mapping; /* first, where callbacks.py puts what bpf_find_vma has found */
    u64 library;
    u64 file;
    u32 lacks_events;
    u32 has_found;
    struct xp_news item;
};

/* A pass over the bytes of a path. */
struct path_scan {
    u64 next;
    u64 name; /* where its last part begins */
    u64 hash;
};

/* Whether a selector could mean a file of this name. xprobe makes the exact comparison. */
static __always_inline bool may_be_selected(struct xp_control *settings, const char *name) {
    u64 last_bytes = 0;
#pragma nounroll
    for (int at = 0; at < XP_FILE_NAME_BYTES - 1; at++) {
        if (!name[at])
            return false;
        last_bytes = last_bytes << 8 | (u8)name[at];
#pragma unroll
        for (int index = 0; index < XP_NAME_PARTS; index++) {
            struct xp_name_part *part = &settings->name_parts[index];
            if ((last_bytes & part->mask) == part->bytes)
                return true;
        }
    }
    return true; /* The name was cut short. */
}

/* Whether it was born before some file was probed, and xprobe has yet to catch up with it. */
static __always_inline bool lacks_events(struct xp_control *settings, struct xp_member *self) {
    return self->trace_events < settings->trace_events && !self->first_own_site;
}

static __always_inline bool is_judged(u32 file) {
    return judged.lookup(&file) != NULL;
}

/* Writes the name and the key of a struct file to `item`. `file_key` in holds.py does the same. */
static __always_inline void describe_file(u64 file, struct xp_news *item) {
    u64 inode = kernel_word(file + MAPPED_INODE);
    u64 entry = kernel_word(file + MAPPED_PATH + PATH_DENTRY);
    item->file = kernel_word(inode + INODE_NUMBER) + kernel_word(inode + INODE_SIZE) * 2654435761U;
    bpf_probe_read_kernel_str(item->name, sizeof(item->name),
                              (void *)kernel_word(entry + ENTRY_NAME + NAME_TEXT));
}

int call_note_file(struct search *search) {
    search->file = kernel_word(search->mapping + MAPPING_FILE);
    search->mapping = 0;
    return 0;
}

int call_check_library(struct search *search) {
    enum { EBUSY = 16 };
    struct xp_control *settings = current_settings();
    struct library library = {};
    if (!settings || xp_copy_from_user(&library, sizeof(library), search->library))
        return LOOP_END;
    search->file = 0;
    /* The loader knows a library by the name of a link, and a selector by that of the file. */
    long outcome = xp_find_vma(xp_current_task(), library.dynamic_section, callback(CALL_NOTE_FILE),
                               search, 0);
    if (outcome == -EBUSY) {
        /* Another thread is changing the mappings. Wait for it, and try this library again. */
        xp_copy_from_task(&library, 1, library.dynamic_section, xp_current_task(), 0);
        return LOOP_ON;
    }
    search->library = library.next;
    if (search->file) {
        describe_file(search->file, &search->item);
        if ((search->lacks_events || !is_judged(search->item.file)) &&
            may_be_selected(settings, search->item.name)) {
            search->has_found = 1;
            return LOOP_END;
        }
    }
    return search->library ? LOOP_ON : LOOP_END;
}

int call_scan_path(struct path_scan *scan) {
    u8 byte = 0;
    if (xp_copy_from_user(&byte, 1, scan->next++) || !byte)
        return LOOP_END;
    scan->hash = scan->hash * 31 + byte;
    if (byte == '/')
        scan->name = scan->next;
    return LOOP_ON;
}

static __always_inline bool should_wait(struct xp_news *item) {
    struct xp_control *settings = current_settings();
    u64 now_ns = bpf_ktime_get_ns();
    u32 ticket = item->ticket;
    return settings && now_ns < settings->hold_until_ns && now_ns < item->ts_ns + LONGEST_HOLD_NS &&
           holds.lookup(&ticket);
}

int call_wait_turn(struct xp_news *item) {
    /* The read is of no use, except that it gives up the CPU where the kernel does not preempt. */
    u8 byte;
    xp_copy_from_task(&byte, 1, item->address, xp_current_task(), 0);
    return should_wait(item) ? LOOP_ON : LOOP_END;
}

/* xprobe takes the ticket to end the hold. If it finds none, it knows that it came too late. */
static __always_inline void hold(struct xp_news *item) {
    u32 ticket = item->ticket = next_span_id(), nothing = 0;
    holds.update(&ticket, &nothing);
    if (wake_xprobe(item)) {
#pragma unroll
        for (int round = 0; round < 4; round++)
            xp_loop(MOST_TURNS, callback(CALL_WAIT_TURN), item, 0);
    }
    holds.delete(&ticket);
}

/* The dynamic loader has changed its list of libraries, and has not run their code yet. */
static __always_inline void check_loader(struct xp_control *settings, struct xp_member *self,
                                         u64 address) {
    struct loader_state loader = {};
    if (xp_copy_from_user(&loader, sizeof(loader), address) || loader.is_changing)
        return;
    struct search search = {.library = loader.first_library};
    search.lacks_events = lacks_events(settings, self);
    xp_loop(MOST_LIBRARIES, callback(CALL_CHECK_LIBRARY), &search, 0);
    if (search.has_found) {
        search.item.kind = XP_NEWS_HELD_AT_LOAD;
        search.item.pid = self->pid;
        search.item.address = address;
        hold(&search.item);
    }
}

/* The C library's execve. This is the only chance to hold a program that is linked statically. */
static __always_inline void check_execve(struct xp_control *settings, struct xp_member *self,
                                         u64 address) {
    struct xp_news item = {.kind = XP_NEWS_HELD_AT_EXECVE, .pid = self->pid, .address = address};
    struct path_scan scan = {.next = address, .name = address};
    xp_loop(LONGEST_PATH, callback(CALL_SCAN_PATH), &scan, 0);
    /* The file is not open yet, so a hash of its path stands for it. */
    item.file = scan.hash;
    bpf_probe_read_user_str(item.name, sizeof(item.name), (void *)scan.name);
    if ((lacks_events(settings, self) || !is_judged(item.file)) &&
        may_be_selected(settings, item.name))
        hold(&item);
}

int on_loader(void *context) {
    const u64 *regs = context;
    struct xp_record record = {};
    struct xp_control *settings = current_settings();
    struct xp_member *self = settings ? member(settings, &record) : NULL;
    struct xp_site *site = self ? site_of(context, settings, self) : NULL;
    if (!site)
        return 0;
    if (site->flags & XP_SITE_EXECVE) {
        check_execve(settings, self, regs[REG_ARG0]);
        return 0;
    }
    u64 state = regs[REG_PC] + site->part_start[0];
    if (site->flags & XP_SITE_STATE_POINTER)
        xp_copy_from_user(&state, sizeof(state), state);
    check_loader(settings, self, state);
    return 0;
}

/* Tells of a program that xprobe may want to probe, in case that it ends without being held. */
int on_program(struct bpf_raw_tracepoint_args *context) {
    struct xp_record record = {};
    struct xp_control *settings = current_settings();
    struct xp_member *self = settings ? member(settings, &record) : NULL;
    if (!self)
        return 0;
    struct xp_news item = {.kind = XP_NEWS_PROGRAM, .pid = record.pid};
    describe_file(kernel_word(context->args[2] + EXEC_FILE), &item);
    if (!may_be_selected(settings, item.name))
        return 0;
    if (!is_judged(item.file))
        wake_xprobe(&item);
    else if (lacks_events(settings, self))
        mark_unprobed(self);
    return 0;
}
