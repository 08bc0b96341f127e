/* A call through `stub` prints the argument registers and the stack, and returns from `run`. */
#include <setjmp.h>
#include <stdio.h>

extern "C" {
unsigned long registers[9];
jmp_buf back;
void save_registers();

static void print_hex(const void *bytes, int count, char end) {
    for (int at = 0; at < count; at++)
        printf("%02x", ((const unsigned char *)bytes)[at]);
    putchar(end);
}

void print_state(const char *stack) {
    print_hex(registers, sizeof registers, ' ');
    print_hex(stack, 4096, '\n');
    longjmp(back, 1);
}
}

#ifdef __x86_64__
asm(".text; save_registers: lea registers(%rip), %rax;"
    "mov %rdi, (%rax); mov %rsi, 8(%rax); mov %rdx, 16(%rax); mov %rcx, 24(%rax);"
    "mov %r8, 32(%rax); mov %r9, 40(%rax); mov %rsp, 48(%rax); mov %rsp, %rdi; jmp print_state");
#else
asm(".text\n save_registers: adrp x9, registers\n add x9, x9, :lo12:registers\n"
    "stp x0, x1, [x9]\n stp x2, x3, [x9, 16]\n stp x4, x5, [x9, 32]\n stp x6, x7, [x9, 48]\n"
    "mov x0, sp\n str x0, [x9, 64]\n b print_state");
#endif

void (*volatile stub)() = save_registers;
volatile double sum;
const void *volatile kept;

static void keep(const void *address) {
    kept = address;
}

template <typename T> T make() {
    return T();
}

__attribute__((noinline)) void run(void (*volatile call)()) {
    char room[4096];
    keep(room);
    if (!setjmp(back))
        call();
}
