/* SPDX-License-Identifier: Apache-2.0 */
/* The front of the single-file xprobe: it unpacks the rest once, and runs that. */
#ifndef XPROBE_LAUNCHER_H
#define XPROBE_LAUNCHER_H

#include <stdbool.h>
#include <stddef.h>

/* One zstd frame of `xp_frames`. */
struct xp_file {
    const char *path;
    size_t offset;
    size_t packed_bytes;
    size_t bytes;
    unsigned mode;
};

/* The files end with one that has no path. */
extern const struct xp_file xp_files[];
extern const char xp_frames[];
extern const char xp_release[]; /* differs whenever a file does */
extern const char xp_glibc_floor[];

/* Each of these returns NULL, or why it failed. */

/* Gives the real path of a folder that only this user can change, and from which programs run. */
const char *xp_open_cache(const char *folder, bool may_create, bool trusts_parents, char *real);
/* Many may do this at once. */
const char *xp_unpack(const char *cache);

bool xp_is_unpacked(const char *cache);

#endif
