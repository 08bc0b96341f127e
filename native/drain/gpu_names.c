/* SPDX-License-Identifier: Apache-2.0 */
#include "gpu_names.h"

#include <stdlib.h>
#include <string.h>

#include "core/hash.h"
#include "json.h"

enum { MOST_BYTES = 64 << 20 };

void gpu_names_deinit(struct gpu_names *names) {
    for (size_t bucket = 0; bucket < GPU_NAME_BUCKETS; bucket++) {
        while (names->buckets[bucket]) {
            struct gpu_name *name = names->buckets[bucket];
            names->buckets[bucket] = name->next;
            free(name);
        }
    }
    names->bytes = 0;
}

const struct gpu_name *gpu_name_of(struct gpu_names *names, struct chunks *chunks,
                                   const struct item *item, xp_match_gpu *match) {
    static char shown[XP_LONGEST_TEXT], escaped[XP_LONGEST_TEXT * JSON_BYTES_PER_CHAR_MAX + 2];
    const struct xp_gpu *gpu = item->gpu;
    struct xp_chars raw = item->name;
    uint32_t id = item->entry.text_bytes ? 0 : item->entry.name;
    uint64_t hash = xp_gpu_hash((struct xp_gpu_key){gpu->kind, id, gpu->device, gpu->stream});
    if (!id)
        hash ^= xp_hash(raw.start, raw.size);
    struct gpu_name **bucket = &names->buckets[hash % GPU_NAME_BUCKETS];
    int passed = 0;
    for (const struct gpu_name *name = *bucket; name; name = name->next, passed++)
        if (name->hash == hash)
            return name;
    if (names->bytes > MOST_BYTES || passed > LONGEST_SEARCH)
        gpu_names_deinit(names);

    __u32 size = raw.size;
    memcpy(shown, raw.start, size);
    uint32_t selection = match(gpu->kind, gpu->device, gpu->stream, shown, &size);
    /* The agent looks here, and stops writing what no selector takes. */
    if (!selection && id)
        __atomic_store_n(&chunks->ring->unwanted[hash % XP_UNWANTED_SLOTS], hash, __ATOMIC_RELAXED);
    size = (__u32)(json_string(escaped, (unsigned char *)shown, selection ? size : 0) - escaped);
    struct gpu_name *name = malloc(sizeof(*name) + size);
    if (!name)
        return NULL;
    *name = (struct gpu_name){*bucket, hash, selection, size};
    memcpy(name->escaped, escaped, size);
    names->bytes += sizeof(*name) + size;
    *bucket = name;
    return name;
}
