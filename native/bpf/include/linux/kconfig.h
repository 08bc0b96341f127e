/* This tree stands in for the kernel headers that bcc insists on. The programs use no kernel
 * structure, so bcc's own preamble is all that it has to satisfy. */
#define CONFIG_BPF_SYSCALL 1
