/* What only hand-written code does. */
#include "target.h"

long count_down(long turns);
long with_table(void);
long padded(long value);

#define FUNCTION(name, body)                                                                       \
    __asm__(".text; .globl " #name "; .type " #name ", %function\n" #name ":\n" body               \
            "\n.size " #name ", . - " #name)

/* The tables hold the bytes of `ret`: a breakpoint there would change the result. */
#if defined(__x86_64__)
FUNCTION(count_down, "1: dec %rdi; jg 1b; mov $1, %eax; ret");
FUNCTION(with_table, "mov 1f(%rip), %eax; ret; 1: .long 0xc3c3c3c3");
FUNCTION(padded, "endbr64; push %rbp; mov %rdi, %rax; pop %rbp; ret");
#else
FUNCTION(count_down, "1: subs x0, x0, 1; b.gt 1b; mov x0, 1; ret");
FUNCTION(with_table, "ldr w0, 1f; ret; 1: .long 0xd65f03c0");
FUNCTION(padded, "hint 34; b 1f; 1: ret");
#endif

PROBED void *who_called(void) {
    return __builtin_return_address(0);
}

int main(void) {
    long table = with_table(), wrong = 0;
    await_start();
    for (long call = 0; call < 113; call++) {
        wrong += count_down(5) != 1 || with_table() != table || padded(call) != call;
        wrong += (unsigned long)((char *)who_called() - (char *)main) > 4096;
    }
    return done(wrong);
}
