// The devices that the driver reports: H100s, as many as NULL_GPUS says.
#include <stdio.h>
#include <string.h>

#include "driver_types.h"
#include "null_gpu.h"

#define NAME "Null H100"
#define MOST_GPUS 8

// The runtime's attributes have the driver's numbers.
static const int attributes[256] = {
    [cudaDevAttrComputeCapabilityMajor] = 9,
    [cudaDevAttrMultiProcessorCount] = 132,
    [cudaDevAttrWarpSize] = 32,
    [cudaDevAttrMaxThreadsPerBlock] = 1024,
    [cudaDevAttrMaxThreadsPerMultiProcessor] = 2048,
    [cudaDevAttrMaxBlocksPerMultiprocessor] = 32,
    [cudaDevAttrMaxBlockDimX] = 1024,
    [cudaDevAttrMaxBlockDimY] = 1024,
    [cudaDevAttrMaxBlockDimZ] = 64,
    [cudaDevAttrMaxGridDimX] = 2147483647,
    [cudaDevAttrMaxGridDimY] = 65535,
    [cudaDevAttrMaxGridDimZ] = 65535,
    [cudaDevAttrMaxRegistersPerBlock] = 65536,
    [cudaDevAttrMaxRegistersPerMultiprocessor] = 65536,
    [cudaDevAttrMaxSharedMemoryPerBlock] = 48 << 10,
    [cudaDevAttrMaxSharedMemoryPerBlockOptin] = 227 << 10,
    [cudaDevAttrMaxSharedMemoryPerMultiprocessor] = 228 << 10,
    [cudaDevAttrReservedSharedMemoryPerBlock] = 1024,
    [cudaDevAttrTotalConstantMemory] = 64 << 10,
    [cudaDevAttrL2CacheSize] = 50 << 20,
    [cudaDevAttrClockRate] = 1980000,
    [cudaDevAttrMemoryClockRate] = 2619000,
    [cudaDevAttrGlobalMemoryBusWidth] = 5120,
    [cudaDevAttrUnifiedAddressing] = 1,
    [102] = 1,  // the driver's VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
};

ANSWERS(cuDeviceGetCount, setting("NULL_GPUS", 1))
ANSWERS(cudaGetDeviceCount, setting("NULL_GPUS", 1))
ANSWERS(cuDriverGetVersion, CUDA_RELEASE)
ANSWERS(cudaDriverGetVersion, CUDA_RELEASE)
ANSWERS(cudaRuntimeGetVersion, CUDA_RELEASE)
ANSWERS(cuDeviceCanAccessPeer, 1)

int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int room) { snprintf(name, room, NAME); return 0; }
int cuDeviceComputeCapability(int *major, int *minor) { *major = 9; *minor = 0; return 0; }
int cuDeviceGetAttribute(int *value, int which) { *value = attributes[which & 255]; return 0; }
int cudaDeviceGetAttribute(int *value, int which) { return cuDeviceGetAttribute(value, which); }

int cuDeviceGetPCIBusId(char *id, int room, int device) {
  snprintf(id, room, "00FF:0%d:00.0", device + 1);
  return 0;
}

int cuDeviceGetUuid_v2(char uuid[16], int device) {
  memset(uuid, device + 1, 16);
  return 0;
}

int cudaGetDeviceProperties(struct cudaDeviceProp *properties) {
  *properties = (struct cudaDeviceProp){
      .name = NAME,
      .major = attributes[cudaDevAttrComputeCapabilityMajor],
      .totalGlobalMem = MEMORY_BYTES,
      .multiProcessorCount = attributes[cudaDevAttrMultiProcessorCount],
      .warpSize = attributes[cudaDevAttrWarpSize],
      .maxThreadsPerBlock = attributes[cudaDevAttrMaxThreadsPerBlock],
      .maxThreadsPerMultiProcessor = attributes[cudaDevAttrMaxThreadsPerMultiProcessor],
      .maxThreadsDim = {1024, 1024, 64},
      .maxGridSize = {2147483647, 65535, 65535},
      .regsPerBlock = attributes[cudaDevAttrMaxRegistersPerBlock],
      .regsPerMultiprocessor = attributes[cudaDevAttrMaxRegistersPerMultiprocessor],
      .sharedMemPerBlock = attributes[cudaDevAttrMaxSharedMemoryPerBlock],
      .sharedMemPerMultiprocessor = attributes[cudaDevAttrMaxSharedMemoryPerMultiprocessor],
      .l2CacheSize = attributes[cudaDevAttrL2CacheSize],
      .clockRate = attributes[cudaDevAttrClockRate],
      .memoryClockRate = attributes[cudaDevAttrMemoryClockRate],
      .memoryBusWidth = attributes[cudaDevAttrGlobalMemoryBusWidth],
  };
  return 0;
}

int cudaGetDeviceProperties_v2(struct cudaDeviceProp *out) { return cudaGetDeviceProperties(out); }

// Contexts

static long contexts[MOST_GPUS];
static __thread void *current;
static int in_use;  // A rank works on one GPU.

ANSWERS(cuCtxGetDevice, in_use)
ANSWERS(cudaGetDevice, in_use)

int cuDevicePrimaryCtxRetain(void **context, int device) {
  *context = &contexts[in_use = device];
  return 0;
}

int cuCtxGetCurrent(void **context) { *context = current; return 0; }
int cuCtxSetCurrent(void *context) { current = context; return 0; }
int cuStreamGetCtx(void *stream, void **context) { *context = current; return 0; }
int cuCtxGetStreamPriorityRange(int *least, int *most) { *least = 0; *most = -5; return 0; }

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
  *flags = *active = 0;
  return 0;
}

int cuPointerGetAttribute(void *answer, int which) {
  enum { CONTEXT = 1, MEMORY_TYPE = 2, DEVICE_ORDINAL = 9, ON_DEVICE = 2 };
  if (which == CONTEXT) *(void **)answer = current ? current : &contexts[in_use];
  if (which == MEMORY_TYPE) *(int *)answer = ON_DEVICE;
  if (which == DEVICE_ORDINAL) *(int *)answer = in_use;
  return 0;
}
