/* A vector of floats, as wide as one of doubles, for sums that memory bounds. */
#pragma once
#include "simd.h"

typedef float float_vec __attribute__((vector_size(VECTOR_BYTES)));
typedef float unaligned_floats __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));

#define load_floats(address) ((float_vec) * (const unaligned_floats *)(address))
#define store_floats(address, value) (*(unaligned_floats *)(address) = (value))
#define zero_floats() ((float_vec){0})
