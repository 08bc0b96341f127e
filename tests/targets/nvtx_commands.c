/* Does what each line says, and answers it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "target.h"

static char word[32], name[512];
static long count;
static int is_spinning;

static void *ranges(void *unused) {
    for (long index = 0; index < count; index++) {
        nvtxRangePushA(name);
        nvtxRangePop();
    }
    return unused;
}

static void *nests(void *unused) {
    static const char *const names[] = {"level 0", "level 1", "level 2"};
    for (long index = 0; index < count; index++) {
        for (int level = 0; level < 3; level++)
            if (nvtxRangePushA(names[level]) != level)
                abort();
        nvtxRangeEnd(nvtxRangeStartA("started"));
        for (int level = 2; level >= 0; level--)
            if (nvtxRangePop() != level)
                abort();
    }
    return unused;
}

static void *spin(void *unused) {
    for (long turn = 0; __atomic_load_n(&is_spinning, __ATOMIC_RELAXED); turn++) {
        int level = nvtxRangePushA("spin");
        if (nvtxRangePop() != level && level >= 0)
            abort();
        if (turn % 64 == 0)
            usleep(100);
    }
    return unused;
}

static void on_threads(void *(*body)(void *)) {
    pthread_t threads[4];
    for (int index = 0; index < 4; index++)
        pthread_create(&threads[index], NULL, body, NULL);
    for (int index = 0; index < 4; index++)
        pthread_join(threads[index], NULL);
}

static long in_child(pid_t child, char *program) {
    if (child == 0 && program) {
        char number[32];
        sprintf(number, "%ld", count);
        execl(program, program, number, name, NULL);
    }
    if (child == 0) {
        ranges(NULL);
        exit(0);
    }
    int status;
    return waitpid(child, &status, 0) == child && status == 0 ? child : -1;
}

static long in_plugin(void) {
    long (*run)(long) = dlsym(dlopen(name, RTLD_NOW), "plugin_ranges");
    return run(count);
}

static long obey(char *program) {
    static pthread_t spinners[2];
    static nvtxDomainHandle_t domain;
    static nvtxRangeId_t started;
    static nvtxEventAttributes_t registered = {.size = sizeof(registered),
                                               .messageType = NVTX_MESSAGE_TYPE_REGISTERED};
#define ON(command) if (strcmp(word, command) == 0)
    ON("ranges") {
        ranges(NULL);
    }
    ON("threads") {
        on_threads(ranges);
    }
    ON("nests") {
        on_threads(nests);
    }
    ON("push") {
        return nvtxRangePushA(name);
    }
    ON("payload") {
        return nvtxRangePushPayload(NULL, NULL, 0);
    }
    ON("clearenv") {
        return clearenv();
    }
    ON("pop") {
        return nvtxRangePop();
    }
    ON("start") {
        return (started = nvtxRangeStartA(name)) != 0;
    }
    ON("end") {
        nvtxRangeEnd(started);
    }
    ON("mark") {
        nvtxMarkA(name);
    }
    ON("sleep") {
        usleep(count * 1000);
    }
    ON("plugin") {
        return in_plugin();
    }
    ON("fork") {
        return in_child(fork(), NULL);
    }
    ON("raw_fork") {
        return in_child(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0), NULL);
    }
    ON("spawn") {
        return in_child(fork(), program);
    }
    ON("exec") {
        execl(program, program, NULL);
    }
    ON("crash") {
        ranges(NULL), raise(SIGKILL);
    }
    ON("close") {
        return syscall(SYS_close_range, 3, ~0u, 0);
    }
    ON("variable") {
        return getenv(name) != NULL;
    }
    ON("name_thread") {
        nvtxNameOsThreadA(gettid(), name);
    }
    ON("leave") {
        say("done 0"), pthread_exit(NULL);
    }
    ON("register") {
        domain = nvtxDomainCreateA(name);
        registered.message.registered = nvtxDomainRegisterStringA(domain, "registered");
    }
    ON("registered") {
        nvtxDomainRangePushEx(domain, &registered), nvtxDomainRangePop(domain);
    }
    ON("unique") {
        for (long index = 0; index < count; index++) {
            sprintf(name, "unique %ld", index);
            nvtxRangePushA(name);
            nvtxRangePop();
        }
    }
    ON("spin") {
        __atomic_store_n(&is_spinning, count != 0, __ATOMIC_RELAXED);
        for (int index = 0; index < 2; index++)
            count ? pthread_create(&spinners[index], NULL, spin, NULL)
                  : pthread_join(spinners[index], NULL);
    }
    return 0;
}

int main(int argument_count, char **arguments) {
    if (argument_count == 3) {
        count = atol(arguments[1]);
        strcpy(name, arguments[2]);
        return ranges(NULL) != NULL;
    }
    /* Unbuffered, or a child's exit would move the position that it shares. */
    setvbuf(stdin, NULL, _IONBF, 0);
    say("ready");
    for (char line[600]; fgets(line, sizeof(line), stdin);) {
        sscanf(line, "%31s %ld %511[^\n]", word, &count, name);
        printf("%ld\n", obey(arguments[0]));
        fflush(stdout);
    }
    return done(0);
}
