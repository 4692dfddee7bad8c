// Enough of cuDNN, cuBLAS, NCCL and NVML to be called. NULL_CUDNN_MINOR sets cuDNN's version.
#include <stdio.h>
#include <string.h>

#include "library_types.h"
#include "null_gpu.h"

#define WORDS "an error of the null GPU"
#define RETURNS_WORDS(name) const char *name(void) { return WORDS; }

RETURNS_WORDS(cudaGetErrorName)
RETURNS_WORDS(cudaGetErrorString)
RETURNS_WORDS(cudnnGetErrorString)
RETURNS_WORDS(nvmlErrorString)
int cuGetErrorName(int error, const char **words) { *words = WORDS; return 0; }
int cuGetErrorString(int error, const char **words) { *words = WORDS; return 0; }

MAKES_HANDLE(cudnnCreate)

size_t cudnnGetVersion(void) { return 90002 + 100 * setting("NULL_CUDNN_MINOR", 10); }

int cudnnGetProperty(libraryPropertyType part, int *number) {
  *number = part == MAJOR_VERSION ? 9 : part == MINOR_VERSION ? setting("NULL_CUDNN_MINOR", 10) : 2;
  return 0;
}

int cudnnBackendCreateDescriptor(int kind, void **descriptor) { return cudnnCreate(descriptor); }
int cudnnBackendExecute(void *handle) { return occupy(*(void **)handle); }
int cudnnSetStream(void *handle, void *stream) { *(void **)handle = stream; return 0; }

// Every convolution has one engine, with no knobs, no notes and no workspace.
int cudnnBackendGetAttribute(void *descriptor, int name, int type, long room, long *count,
                             void *values) {
  enum { INT64 = 3 };
  enum { CONFIGS = 202, ENGINE_OF_CONFIG = 300, CONFIG_OF_PLAN = 401, ENGINE_COUNT = 802 };
  int is_one = name == CONFIGS || name == ENGINE_OF_CONFIG || name == CONFIG_OF_PLAN;
  if (count) *count = is_one || type == INT64;
  if (type == INT64 && room) *(long *)values = name == ENGINE_COUNT;
  return 0;
}

MAKES_HANDLE(cublasCreate_v2)
MAKES_HANDLE(cublasLtCreate)
MAKES_HANDLE(cublasLtMatmulDescCreate)
MAKES_HANDLE(cublasLtMatmulPreferenceCreate)
MAKES_HANDLE(cublasLtMatrixLayoutCreate)

int cublasGetVersion_v2(void *handle, int *version) { *version = 120901; return 0; }

int cublasGetProperty(libraryPropertyType part, int *number) {
  *number = part == MAJOR_VERSION ? 12 : part == MINOR_VERSION ? 9 : 1;
  return 0;
}

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d,
                                   void *preference, int wanted, void *results, int *found) {
  memset(results, 0, 96);  // one cublasLtMatmulHeuristicResult_t
  *found = 1;
  return 0;
}

_Atomic long null_all_reduces;

MAKES_HANDLE(ncclCommInitRank)
ANSWERS(ncclGetVersion, 23207)
int ncclCommGetAsyncError(void *communicator, int *error) { *error = 0; return 0; }

int ncclAllReduce(void *from, void *to, size_t count, int type, int operation, void *communicator,
                  void *stream) {
  null_all_reduces++;
  return occupy(stream);
}

int nvmlInit_v2(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, int room) { snprintf(text, room, "575.57.08"); return 0; }
