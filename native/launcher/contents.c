/* SPDX-License-Identifier: Apache-2.0 */
/* Embeds the packed files in the launcher. binary/pack.py supplies the files `frames` and
 * `files.inc`, and the macros RELEASE and GLIBC_FLOOR. */
#include "launcher.h"

__asm__(".pushsection .rodata\n"
        ".globl xp_frames\n"
        "xp_frames: .incbin \"frames\"\n"
        ".popsection");

const struct xp_file xp_files[] = {
#include "files.inc"
    {0}};

const char xp_release[] = RELEASE, xp_glibc_floor[] = GLIBC_FLOOR;
