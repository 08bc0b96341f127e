/* SPDX-License-Identifier: Apache-2.0 */
/* What is packed. binary/pack.py supplies `frames`, `files.inc` and the capitals. */
#include "launcher.h"

__asm__(".pushsection .rodata\n"
        ".globl xp_frames\n"
        "xp_frames: .incbin \"frames\"\n"
        ".popsection");

const struct xp_file xp_files[] = {
#include "files.inc"
    {0}};

const char xp_release[] = RELEASE, xp_glibc_floor[] = GLIBC_FLOOR;
