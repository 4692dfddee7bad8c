// A stream, like an event, is only the time at which its work will be done.
#include <pthread.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

#include "null_gpu.h"

#define NOT_READY 600

typedef struct { double done; } Timeline;

double null_kernel_seconds;
_Atomic long null_launches, null_waits;
static Timeline default_stream, whole_device;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static void sleep_until(double time) {
  for (double left; (left = time - now()) > 0;) usleep(left * 1e6);
}

// The default streams have small numbers for handles.
static Timeline *timeline(void *stream) { return (uintptr_t)stream < 16 ? &default_stream : stream; }

static void postpone(Timeline *line, double time) {
  if (line->done < time) line->done = time;
}

int occupy(void *stream) {
  Timeline *line = timeline(stream);
  postpone(line, now());
  line->done += null_kernel_seconds;
  postpone(&whole_device, line->done);
  null_launches++;
  return 0;
}

double null_queued_seconds(void) { return whole_device.done > now() ? whole_device.done - now() : 0; }

MAKES_HANDLE(cuStreamCreate)
MAKES_HANDLE(cuStreamCreateWithPriority)
MAKES_HANDLE(cuEventCreate)

int cuEventRecord(Timeline *event, void *stream) { *event = *timeline(stream); return 0; }
int cuEventQuery(Timeline *event) { return now() < event->done ? NOT_READY : 0; }
int cuEventSynchronize(Timeline *event) { sleep_until(event->done); return 0; }
int cuStreamQuery(void *stream) { return cuEventQuery(timeline(stream)); }
int cuStreamSynchronize(void *stream) { null_waits++; return cuEventSynchronize(timeline(stream)); }
int cuCtxSynchronize(void) { null_waits++; return cuEventSynchronize(&whole_device); }

int cuStreamWaitEvent(void *stream, Timeline *event) {
  postpone(timeline(stream), event->done);
  return 0;
}

// What an autotuner measures: 3.0 to 3.2 microseconds, by chance, from the seed NULL_SEED.
int cuEventElapsedTime(float *milliseconds) {
  static unsigned seed;
  if (!seed) seed = setting("NULL_SEED", 1);
  *milliseconds = 0.003 + 0.0002 * rand_r(&seed) / RAND_MAX;
  return 0;
}

int cuEventElapsedTime_v2(float *milliseconds) { return cuEventElapsedTime(milliseconds); }

// Host functions, which one thread calls as their streams reach them.

typedef struct Call {
  double due;
  void (*function)(void *);
  void *argument;
  struct Call *next;
} Call;

static Call *calls;  // the earliest first
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t added = PTHREAD_COND_INITIALIZER;

static void *make_calls(void *unused) {
  for (;;) {
    pthread_mutex_lock(&lock);
    while (!calls) pthread_cond_wait(&added, &lock);
    Call *call = calls->due <= now() ? calls : NULL;
    if (call) calls = call->next;
    pthread_mutex_unlock(&lock);
    if (call) call->function(call->argument); else usleep(50);
    free(call);
  }
}

static void start_calling(void) { pthread_create(&(pthread_t){0}, NULL, make_calls, NULL); }

int cuLaunchHostFunc(void *stream, void (*function)(void *), void *argument) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_calling);
  Call *call = malloc(sizeof *call), **place = &calls;
  pthread_mutex_lock(&lock);
  while (*place && (*place)->due <= timeline(stream)->done) place = &(*place)->next;
  *call = (Call){timeline(stream)->done, function, argument, *place};
  *place = call;
  pthread_cond_signal(&added);
  pthread_mutex_unlock(&lock);
  return 0;
}

// The runtime's names for the same things, which Horovod uses.

MAKES_HANDLE(cudaStreamCreateWithPriority)
MAKES_HANDLE(cudaEventCreateWithFlags)
int cudaEventRecord(Timeline *event, void *stream) { return cuEventRecord(event, stream); }
int cudaEventQuery(Timeline *event) { return cuEventQuery(event); }
int cudaEventSynchronize(Timeline *event) { null_waits++; return cuEventSynchronize(event); }
int cudaStreamSynchronize(void *stream) { return cuStreamSynchronize(stream); }
int cudaStreamWaitEvent(void *stream, Timeline *event) { return cuStreamWaitEvent(stream, event); }
