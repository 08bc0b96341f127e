/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Looks up a descriptor's path or peer as a syscall ends. By the time xprobe could ask /proc, the
 * descriptor might be another file's. This file comes after descriptors.c. */

#ifdef TASK_FILES

struct file_end {
    struct xp_record head;
    s64 result;
    struct xp_peer peer;
    char path[XP_PATH_BYTES];
    char overflow[64];
};

#ifdef VALUES
_Static_assert(__builtin_offsetof(struct file_end, overflow) <= 8 * RECORD_WORDS,
               "a buffer of values has room for the longest record");
#endif

BPF_TABLE("percpu_array", u32, struct file_end, file_ends, 1);

/* Writes the last few parts of a file's path to `end`. A result with no leading slash was cut
 * short, or is not a path. */
static __always_inline void read_path(struct file_end *end, void *file) {
    enum { PARTS = 8 };
    void *names[PARTS] = {}, *dentry = pointer_at(file, FILE_PATH + 8);
    void *mount = pointer_at(file, FILE_PATH) - MOUNT_MNT;
    bool is_whole = false;
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
        /* One mount may lie on top of another. */
#pragma unroll
        for (int stacked = 0; stacked < 3 && dentry == pointer_at(mount, MOUNT_MNT); stacked++) {
            dentry = pointer_at(mount, MOUNT_POINT);
            mount = pointer_at(mount, MOUNT_PARENT);
        }
        void *parent = pointer_at(dentry, DENTRY_PARENT);
        is_whole = part && dentry == pointer_at(mount, MOUNT_MNT) &&
                   mount == pointer_at(mount, MOUNT_PARENT);
        if (is_whole)
            break;
        names[part] = part && parent == dentry ? NULL : pointer_at(dentry, DENTRY_NAME + 8);
        if (parent == dentry)
            break;
        dentry = parent;
    }
    u64 size = is_whole;
    end->path[0] = '/';
#pragma unroll
    for (int part = PARTS - 1; part >= 0; part--) {
        asm volatile("" : "+r"(size));
        if (size >= XP_PATH_BYTES)
            return;
        long added =
            bpf_probe_read_kernel_str(&end->path[size], sizeof(end->overflow) - 1, names[part]);
        if (added <= 0 || added >= sizeof(end->overflow))
            continue;
        size += added;
        /* Older verifiers do not carry a bound from one copy of a value to another. The barrier
         * makes the compiler test the very register that it then indexes with. */
        u64 last = size - 1;
        asm volatile("" : "+r"(last));
        if (last < XP_PATH_BYTES)
            end->path[last] = part ? '/' : 0;
    }
}

/* Writes a syscall's end with what `fd` refers to. Returns false, and writes nothing, if the
 * descriptor is not open. */
static __always_inline bool emit_with_file(struct xp_control *settings, struct xp_record *head,
                                           s64 result, u32 fd, struct value_buffer *values) {
    u32 zero = 0;
    struct file_end *end = file_ends.lookup(&zero);
    void *file = file_of(fd);
    if (!end || !file)
        return false;
    u32 type = number_at(pointer_at(file, FILE_INODE), INODE_MODE) & MODE_TYPE;
    end->head = *head;
    end->head.record_type = XP_RECORD_FILE_END;
    end->result = result;
    end->peer.family = 0;
    read_path(end, file);
    if (type == MODE_SOCKET)
        read_peer(&end->peer, sock_of(file));
    else if (type == MODE_FIFO && !end->path[0])
        __builtin_memcpy(end->path, "pipe", 5);
    emit_with_values(settings, end, __builtin_offsetof(struct file_end, overflow), values);
    return true;
}

#else

static __always_inline bool emit_with_file(struct xp_control *settings, struct xp_record *head,
                                           s64 result, u32 fd, struct value_buffer *values) {
    return false;
}

#endif
