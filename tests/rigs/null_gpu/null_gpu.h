// What the parts of the null GPU share. __init__.py says what it is for.
#pragma once

#include <stdlib.h>

#define MEMORY_BYTES (80ULL << 30)
#define CUDA_RELEASE 12090

// Occupies a stream as a kernel would.
int occupy(void *stream);

static inline int setting(const char *variable, int otherwise) {
  const char *value = getenv(variable);
  return value ? atoi(value) : otherwise;
}

// Functions whose first argument receives the answer, and whose others do not matter.
#define ANSWERS(name, value) int name(int *answer) { *answer = (value); return 0; }
#define MAKES_HANDLE(name) int name(void **handle) { *handle = calloc(1, 256); return 0; }
