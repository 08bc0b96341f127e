/* For each line "MODE CALLS", makes that many calls and prints the nanoseconds that each took.
 * Each call has a number and a string, for tracers to read. */
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION(name, body)                                                                       \
    void name(long number, const char *text);                                                      \
    __asm__(".text; .balign 16; .globl " #name "; .type " #name ", %function\n" #name ":\n" body   \
            "\n.size " #name ", . - " #name)

#if defined(__x86_64__)
#define LANDING_PAD "endbr64;"
#define LEAF "push %rbp; pop %rbp; ret"
#define CALLER "push %rbp; call nothing; pop %rbp; ret"
#else
#define LANDING_PAD "hint 34;"
#define LEAF "adr x0, .; ret"
#define CALLER "adr x0, .; str x30, [sp, -16]!; bl nothing; ldr x30, [sp], 16; ret"
#endif

FUNCTION(nothing, "ret");
FUNCTION(leaf_push, LEAF);
FUNCTION(leaf_endbr64, LANDING_PAD LEAF);
FUNCTION(caller_push, CALLER);
FUNCTION(caller_endbr64, LANDING_PAD CALLER);

static void call_getpid(long number, const char *text) {
    syscall(SYS_getpid);
}

static const struct {
    const char *name;
    void (*function)(long number, const char *text);
} modes[] = {
    {"leaf_push", leaf_push},     {"leaf_endbr64", leaf_endbr64},
    {"caller_push", caller_push}, {"caller_endbr64", caller_endbr64},
    {"getpid", call_getpid},
};

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(void) {
    char name[32], paths[4][32] = {"/", "/api/orders", "/api/orders/search", "/static/logo.png"};
    for (long calls; scanf("%31s %ld", name, &calls) == 2;) {
        size_t mode = 0;
        while (strcmp(modes[mode].name, name))
            mode++;
        double start = now_ns();
        for (long call = 0; call < calls; call++)
            modes[mode].function(call % 8, paths[call % 4]);
        printf("%f\n", (now_ns() - start) / calls);
        fflush(stdout);
    }
    return 0;
}
