/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Defines what differs between x86-64 and arm64. A register is an index into the words of struct
 * pt_regs, whose start is part of the ptrace ABI. */

#if defined(XP_ARCH_X86_64)

enum { REG_GO = 1, REG_RESULT = 10, REG_SYSCALL = 15, REG_PC = 16, REG_SP = 19 };
/* This has a bit for each register that may hold an argument: rbx, r11 to rdi, and rsp. */
#define ARGUMENT_REGISTERS 0x87fe0ULL
enum { REG_ARG0 = 14, REG_ARG1 = 13, REG_ARG2 = 12, REG_ARG3 = 7, REG_ARG4 = 9, REG_ARG5 = 8 };
enum { REG_KEPT_ARG0 = REG_ARG0 }; /* It still has that argument as a syscall returns. */
enum { SYS_CLONE = 56, SYS_CLONE3 = 435, SYS_FUTEX = 202, SYS_GETSOCKOPT = 55 };
enum { GLIBC_THREAD_TID = 720 }; /* in struct pthread */
/* A uretprobe fires once `ret` has popped the return address. */
enum { RETURN_POP_BYTES = 8 };

static __always_inline u64 return_address(const u64 *regs) {
    u64 address = 0;
    bpf_probe_read_user(&address, sizeof(address), (void *)regs[REG_SP]);
    return address;
}

/* Says whether a syscall came from 32-bit code, whose numbers would be given wrong names. */
static __always_inline bool is_32_bit(const u64 *kernel_regs) {
    enum { REG_CS = 17, USER32_CS = 0x23 };
    u16 segment = 0;
    bpf_probe_read_kernel(&segment, sizeof(segment), kernel_regs + REG_CS);
    return segment == USER32_CS;
}

#elif defined(XP_ARCH_AARCH64)

enum { REG_GO = 28, REG_RESULT = 0, REG_SYSCALL = 8, REG_PC = 32, REG_SP = 31 };
#define ARGUMENT_REGISTERS 0x8000ffffULL /* x0 to x15, and sp */
enum { REG_ARG0 = 0, REG_ARG1 = 1, REG_ARG2 = 2, REG_ARG3 = 3, REG_ARG4 = 4, REG_ARG5 = 5 };
enum { REG_KEPT_ARG0 = 34 }; /* orig_x0 */
enum { SYS_CLONE = 220, SYS_CLONE3 = 435, SYS_FUTEX = 98, SYS_GETSOCKOPT = 209 };
enum { GLIBC_THREAD_TID = 208 };
enum { RETURN_POP_BYTES = 0 };

static __always_inline u64 return_address(const u64 *regs) {
    enum { REG_LINK = 30 };
    /* The top bits may hold a pointer signature at one end of a span and not at the other. */
    return regs[REG_LINK] & ((1ULL << 39) - 1);
}

static __always_inline bool is_32_bit(const u64 *kernel_regs) {
    enum { REG_PSTATE = 33, MODE_AARCH32 = 0x10 };
    u64 state = 0;
    bpf_probe_read_kernel(&state, sizeof(state), kernel_regs + REG_PSTATE);
    return state & MODE_AARCH32;
}

#else
#error "xprobe supports x86-64 and arm64"
#endif
