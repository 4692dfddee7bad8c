// Device memory is host memory that costs nothing until it is touched. Copies are real, and counted.
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "null_gpu.h"

#define GRANULE (2UL << 20)

_Atomic long null_bytes_to_host, null_bytes_to_device;

static int reserve(void **address, size_t bytes) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void *start = mmap(NULL, bytes + GRANULE, PROT_READ | PROT_WRITE, flags, -1, 0);
  *address = (void *)(((uintptr_t)start + GRANULE - 1) & ~(GRANULE - 1));
  return start == MAP_FAILED ? 2 : 0;  // out of memory
}

int cuMemAlloc_v2(void **address, size_t bytes) { return reserve(address, bytes); }
int cuMemHostAlloc(void **address, size_t bytes) { return reserve(address, bytes); }
int cuMemAddressReserve(void **address, size_t bytes) { return reserve(address, bytes); }
int cuMemGetAllocationGranularity(size_t *bytes) { *bytes = GRANULE; return 0; }
MAKES_HANDLE(cuMemCreate)
MAKES_HANDLE(cuMemRetainAllocationHandle)

int cuDeviceTotalMem_v2(size_t *bytes) { *bytes = MEMORY_BYTES; return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { *free = *total = MEMORY_BYTES; return 0; }
int cudaMemGetInfo(size_t *free, size_t *total) { return cuMemGetInfo_v2(free, total); }

int cuMemGetAddressRange_v2(void **base, size_t *bytes, void *address) {
  if (base) *base = address;
  if (bytes) *bytes = MEMORY_BYTES;
  return 0;
}

// A compiled module's constant, of a size that only the caller knows.
int cuModuleGetGlobal_v2(void **address, size_t *bytes) {
  const size_t ample = 64 << 20;
  if (bytes) *bytes = ample;
  return address ? reserve(address, ample) : 0;
}

#define COPIES(name, count) \
  int name(void *to, const void *from, size_t bytes) { count; memmove(to, from, bytes); return 0; }

COPIES(cuMemcpyHtoD_v2, null_bytes_to_device += bytes)
COPIES(cuMemcpyHtoDAsync_v2, null_bytes_to_device += bytes)
COPIES(cuMemcpyDtoDAsync_v2, )
COPIES(cuMemcpyAsync, )
COPIES(cudaMemcpy, )
COPIES(cudaMemcpyAsync, )

// A lone byte is a branch's condition, which no kernel has computed. It is true.
int cuMemcpyDtoH_v2(char *to, const void *from, size_t bytes) {
  null_bytes_to_host += bytes;
  if (bytes == 1) *to = 1; else memmove(to, from, bytes);
  return 0;
}

int cuMemcpyDtoHAsync_v2(char *to, const void *from, size_t bytes) {
  return cuMemcpyDtoH_v2(to, from, bytes);
}

#define FILLS(name, type) \
  int name(type *to, type value, size_t count) { while (count--) *to++ = value; return 0; }

FILLS(cuMemsetD8_v2, uint8_t)
FILLS(cuMemsetD8Async, uint8_t)
FILLS(cudaMemsetAsync, uint8_t)
FILLS(cuMemsetD32_v2, uint32_t)
FILLS(cuMemsetD32Async, uint32_t)
