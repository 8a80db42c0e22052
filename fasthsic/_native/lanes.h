/* Vectors of floats and of bytes: what lanes.pxd declares beyond arithmetic. */
#pragma once
#include <stdint.h>

#include "simd.h"

typedef float float_vec __attribute__((vector_size(VECTOR_BYTES)));
typedef float unaligned_floats __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
typedef float four_floats __attribute__((vector_size(16)));
typedef float half_floats __attribute__((vector_size(VECTOR_BYTES / 2), aligned(4), may_alias));
typedef int32_t float_bits __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t eight_rows __attribute__((vector_size(32), aligned(4), may_alias));

#define load_floats(address) ((float_vec) * (const unaligned_floats *)(address))
#define store_floats(address, value) (*(unaligned_floats *)(address) = (value))
#define zero_floats() ((float_vec){0})
#define store_narrowed(address, value) \
    (*(half_floats *)(address) = __builtin_convertvector(value, half_floats))
#define keep_if_under(a, limit, value) ((float_vec)((float_bits)((a) < (limit)) & (float_bits)(value)))
#define keep_if_less(a, b, value) ((vec)((vec_bits)((a) < (b)) & (vec_bits)(value)))
#define store_eight_sums(address, source, term) \
    (*(eight_rows *)(address) = *(const eight_rows *)(source) + (int32_t)(term))

/* For vectors of either precision. */
#define lane_count(vectors) ((Py_ssize_t)(sizeof((vectors)[0]) / sizeof((vectors)[0][0])))
#define scalar_at(vectors, index) (((const __typeof__((vectors)[0][0]) *)(vectors))[index])
#define clear_vector(vector) ((vector) = (__typeof__(vector)){0})

/* GCC converts a generic vector in halves, so x86 has the instruction spelt out. */
static inline vec load_widened(const float *address) {
#if VECTOR_BYTES == 64 && defined(INTRINSIC)
    return _mm512_cvtps_pd(_mm256_loadu_ps(address));
#elif VECTOR_BYTES == 32 && defined(INTRINSIC)
    return _mm256_cvtps_pd(_mm_loadu_ps(address));
#else
    return __builtin_convertvector(*(const half_floats *)address, vec);
#endif
}

static inline four_floats fold_to_four(float_vec value) {
    union { float_vec whole; four_floats parts[VECTOR_BYTES / 16]; } view = {value};
    four_floats total = view.parts[0];
    for (int i = 1; i < VECTOR_BYTES / 16; i++) total += view.parts[i];
    return total;
}

static inline four_floats add_neighbours(four_floats a, four_floats b) {
    return (four_floats){a[0], a[2], b[0], b[2]} + (four_floats){a[1], a[3], b[1], b[3]};
}

static inline float squared_lane_sums(const float_vec *four) {
    four_floats sums = add_neighbours(add_neighbours(fold_to_four(four[0]), fold_to_four(four[1])),
                                      add_neighbours(fold_to_four(four[2]), fold_to_four(four[3])));
    sums *= sums;
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

static inline unsigned int equal_bits(const uint8_t *sixteen, uint8_t key) {
#if defined(__SSE2__)
    __m128i bytes = _mm_loadu_si128((const __m128i *)sixteen);
    return _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8((char)key)));
#elif defined(__aarch64__)
    const uint8x16_t places = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    uint8x16_t bits = vandq_u8(vceqq_u8(vld1q_u8(sixteen), vdupq_n_u8(key)), places);
    return vaddv_u8(vget_low_u8(bits)) | vaddv_u8(vget_high_u8(bits)) << 8;
#else
    unsigned int bits = 0;
    for (int i = 0; i < 16; i++) bits |= (unsigned int)(sixteen[i] == key) << i;
    return bits;
#endif
}
