/* Posts parcels on one thread and delivers them on three, in two processes if given an argument.
 * Every 100th parcel is never delivered. Each delivery is an NVTX range too. */
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <sys/wait.h>

#include "target.h"

enum { PARCELS = 1237, CARRIERS = 3 };

static const char *const towns[] = {"Oslo", "Bergen", "Tromsø"};
static int van[2];
static long checksum;

PROBED void post(long parcel, const char *town) {
    __atomic_add_fetch(&checksum, parcel + town[0], __ATOMIC_RELAXED);
}

PROBED long deliver(long parcel) {
    __atomic_add_fetch(&checksum, 2 * parcel, __ATOMIC_RELAXED);
    return parcel % 7;
}

static void *carry(void *unused) {
    for (long parcel; read(van[0], &parcel, sizeof(parcel)) == sizeof(parcel);) {
        nvtxRangePushA("round");
        deliver(parcel);
        nvtxRangePop();
    }
    return unused;
}

static void post_all(void) {
    for (long parcel = 0; parcel < PARCELS; parcel++) {
        nvtxRangeId_t range = nvtxRangeStartA(towns[parcel % 3]);
        post(parcel, towns[parcel % 3]);
        nvtxRangeEnd(range);
        if (parcel % 100 && write(van[1], &parcel, sizeof(parcel)) < 0)
            abort();
    }
}

int main(int count, char **arguments) {
    (void)arguments;
    await_start();
    if (pipe(van))
        abort();
    if (count > 1 && fork()) {
        post_all();
        close(van[1]);
        wait(NULL);
        return done(checksum);
    }
    pthread_t carriers[CARRIERS];
    for (int index = 0; index < CARRIERS; index++)
        pthread_create(&carriers[index], NULL, carry, NULL);
    if (count == 1)
        post_all();
    close(van[1]);
    for (int index = 0; index < CARRIERS; index++)
        pthread_join(carriers[index], NULL);
    return count > 1 ? 0 : done(checksum);
}
