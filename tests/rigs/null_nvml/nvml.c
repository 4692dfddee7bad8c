// libnvidia-ml.so.1 with scripted values, compiled against NVIDIA's header.
//
// GPU n is the file $NULL_NVML/gpu-n, which is read anew by each call:
//   uuid percent used-MiB watts
// A negative value is "not supported". The processes on it are listed in $NULL_NVML/pids-n.
// If $NULL_NVML/hang or crash exists, a call for utilisation does that, and first makes `struck`.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <fcntl.h>
#include <nvml.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef struct { char uuid[96]; long percent, used, watts; } Gpu;

static const char *path(const char *name, long index) {
  static char text[4096];
  snprintf(text, sizeof text, index < 0 ? "%s/%s" : "%s/%s-%ld", getenv("NULL_NVML"), name, index);
  return text;
}

static nvmlDevice_t handle(long index) { return (nvmlDevice_t)(index + 1); }

static Gpu gpu(nvmlDevice_t device) {
  Gpu found = {"", -1, -1, -1};
  FILE *file = fopen(path("gpu", (long)device - 1), "r");
  if (!file) return found;
  fscanf(file, "%95s %ld %ld %ld", found.uuid, &found.percent, &found.used, &found.watts);
  fclose(file);
  return found;
}

static void mark(const char *name) { close(creat(path(name, -1), 0666)); }

nvmlReturn_t nvmlInitWithFlags(unsigned flags) { mark("started"); return NVML_SUCCESS; }

// TensorFlow finds no GPU without these two.
nvmlReturn_t nvmlInit_v2(void) { return NVML_SUCCESS; }
nvmlReturn_t nvmlSystemGetDriverVersion(char *text, unsigned room) {
  snprintf(text, room, "575.57.08");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
  for (*count = 0; gpu(handle(*count)).uuid[0];) ++*count;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
  *device = handle(index);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
  for (long index = 0; gpu(*device = handle(index)).uuid[0]; index++)
    if (!strcmp(gpu(*device).uuid, uuid)) return NVML_SUCCESS;
  return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned room) {
  snprintf(uuid, room, "%s", gpu(device).uuid);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned room) {
  snprintf(name, room, "Null H100");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
  if (!access(path("crash", -1), F_OK)) mark("struck"), raise(SIGKILL);
  if (!access(path("hang", -1), F_OK))
    for (mark("struck");;) pause();
  long percent = gpu(device).percent;
  *rates = (nvmlUtilization_t){.gpu = percent, .memory = 1};
  return percent < 0 ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  long used = gpu(device).used;
  memory->total = 80L << 30, memory->reserved = 500L << 20, memory->used = used << 20;
  return used < 0 ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

// As if it had drawn the same power since the host started.
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *count) {
  long watts = gpu(device).watts;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  *count = watts * (now.tv_sec * 1e3 + now.tv_nsec / 1e6);
  return watts < 0 ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *infos) {
  unsigned room = *count, pid;
  FILE *file = fopen(path("pids", (long)device - 1), "r");
  for (*count = 0; file && fscanf(file, "%u", &pid) == 1; ++*count)
    if (*count < room) infos[*count] = (nvmlProcessInfo_t){pid, 1 << 20, -1, -1};
  if (file) fclose(file);
  return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}
