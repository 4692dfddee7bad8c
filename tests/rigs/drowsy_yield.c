/* A rank that waits in MPI polls and yields. Linux shares the cores out by session, so its yield
 * lets only its own job's ranks run, and it takes a full share from the tests beside it.
 * Preloaded, this has a thread that keeps yielding sleep for a tenth of its wait so far. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { SAME_WAIT_NS = 100000, BRIEF_WAIT_NS = 200000, LONGEST_SLEEP_NS = 2000000 };

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int sched_yield(void) {
    static __thread long long began, returned;
    long long called = now();
    if (called - returned > SAME_WAIT_NS) began = called;
    long long waited = called - began;
    if (waited < BRIEF_WAIT_NS) {
        syscall(SYS_sched_yield);
    } else {
        struct timespec pause = {0, waited / 10 < LONGEST_SLEEP_NS ? waited / 10 : LONGEST_SLEEP_NS};
        nanosleep(&pause, NULL);
    }
    returned = now();
    return 0;
}
