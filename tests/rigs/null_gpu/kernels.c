// Kernels and CUDA graphs. They are loaded and launched, and compute nothing.
#include "driver_types.h"
#include "null_gpu.h"

#define MOST_THREADS 1024
#define REGISTERS 32

MAKES_HANDLE(cuModuleLoadData)
MAKES_HANDLE(cuModuleLoadDataEx)
MAKES_HANDLE(cuModuleLoadFatBinary)
MAKES_HANDLE(cuModuleGetFunction)
MAKES_HANDLE(cudaGetFuncBySymbol)
ANSWERS(cuOccupancyMaxActiveBlocksPerMultiprocessor, 2)
ANSWERS(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 2)
ANSWERS(cudaOccupancyMaxActiveBlocksPerMultiprocessor, 2)
ANSWERS(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 2)

int cuFuncGetAttribute(int *value, int which) {
  enum { MAX_THREADS_PER_BLOCK = 0, NUM_REGS = 4 };
  *value = which == MAX_THREADS_PER_BLOCK ? MOST_THREADS : which == NUM_REGS ? REGISTERS : 0;
  return 0;
}

int cudaFuncGetAttributes(struct cudaFuncAttributes *attributes) {
  *attributes = (struct cudaFuncAttributes){
      .maxThreadsPerBlock = MOST_THREADS, .numRegs = REGISTERS, .ptxVersion = 90, .binaryVersion = 90};
  return 0;
}

// The driver's launches, which XLA uses.

int cuLaunchKernel(void *kernel, int grid_x, int grid_y, int grid_z, int block_x, int block_y,
                   int block_z, int shared_bytes, void *stream) {
  return occupy(stream);
}

typedef struct { unsigned grid[3], block[3], shared_bytes; void *stream; } LaunchConfig;

int cuLaunchKernelEx(LaunchConfig *config) { return occupy(config->stream); }

// The runtime's, which TensorFlow's own kernels use.

static __thread void *configured_stream;

void *__cudaRegisterFatBinary(void *binary) { return binary; }

int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void *stream) {
  configured_stream = stream;
  return 0;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, void **stream) {
  *stream = configured_stream;
  return 0;
}

int cudaLaunchKernel(void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                     void *stream) {
  return occupy(stream);
}

// Graphs. A whole graph takes as long as one kernel.

static long some_graph, some_node, bodies[16];

MAKES_HANDLE(cuGraphCreate)
MAKES_HANDLE(cuGraphInstantiateWithFlags)
MAKES_HANDLE(cuGraphConditionalHandleCreate)
MAKES_HANDLE(cuGraphAddChildGraphNode)
MAKES_HANDLE(cuGraphAddEmptyNode)
MAKES_HANDLE(cuGraphAddKernelNode_v2)
MAKES_HANDLE(cuGraphAddMemcpyNode)
MAKES_HANDLE(cuGraphAddMemsetNode)

int cuGraphLaunch(void *graph, void *stream) { return occupy(stream); }

// The start of CUgraphNodeParams, as a conditional node has it.
typedef struct { int type, reserved[3]; long handle; int kind, size; void **bodies; } NodeParams;

int cuGraphAddNode(void **node, void *graph, void *after, size_t count, NodeParams *params) {
  enum { CONDITIONAL = 13 };
  static void *handles[16];
  for (int n = 0; n < 16; n++) handles[n] = &bodies[n];
  if (params->type == CONDITIONAL) params->bodies = handles;
  *node = calloc(1, 8);
  return 0;
}

int cuGraphAddNode_v2(void **node, void *graph, void *after, void *edges, size_t count,
                      NodeParams *params) {
  return cuGraphAddNode(node, graph, after, count, params);
}

int cuGraphGetNodes(void *graph, void **nodes, size_t *count) {
  if (nodes) nodes[0] = &some_node;
  *count = 1;
  return 0;
}

int cuGraphGetRootNodes(void *graph, void **nodes, size_t *count) {
  return cuGraphGetNodes(graph, nodes, count);
}

int cuStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }
int cudaStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }
int cuStreamGetCaptureInfo_v2(void *stream, int *status) { *status = 0; return 0; }

static __thread void *capturing;

int cuStreamBeginCapture_v2(void *stream) { capturing = &some_graph; return 0; }
int cuStreamBeginCaptureToGraph(void *stream, void *graph) { capturing = graph; return 0; }
int cuStreamEndCapture(void *stream, void **graph) { *graph = capturing; return 0; }
