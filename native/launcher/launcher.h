/* SPDX-License-Identifier: Apache-2.0 */
/* Declares the parts of the launcher, which is the start of the single-file xprobe. The launcher
 * unpacks the rest of the file once, and runs that. */
#ifndef XPROBE_LAUNCHER_H
#define XPROBE_LAUNCHER_H

#include <stdbool.h>
#include <stddef.h>

/* Describes one packed file, which is one zstd frame in `xp_frames`. */
struct xp_file {
    const char *path;
    size_t offset;
    size_t packed_bytes;
    size_t bytes;
    unsigned mode;
};

/* The list ends with an entry that has no path. */
extern const struct xp_file xp_files[];
extern const char xp_frames[];
extern const char xp_release[]; /* This is a hash of all the files. */
extern const char xp_glibc_floor[];

/* Checks that only this user can change the folder, and that programs can run from it. Writes its
 * real path to `real`. Returns NULL, or why the folder cannot be used. */
const char *xp_open_cache(const char *folder, bool may_create, bool trusts_parents, char *real);

/* Unpacks this release into the cache. Many processes may do so at once. Returns NULL, or why it
 * failed. */
const char *xp_unpack(const char *cache);

bool xp_is_unpacked(const char *cache);

#endif
