/* This tree stands in for the kernel headers that bcc insists on. The programs use no kernel
 * structure, so it only has to satisfy bcc's own preamble. */
#define CONFIG_BPF_SYSCALL 1
