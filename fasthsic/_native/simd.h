/* The vector type and the few operations on it that Cython cannot spell. Arithmetic needs nothing
   here: GCC and Clang apply + - * / lane by lane, and broadcast scalars. */
#pragma once
#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* Defining VECTOR_BYTES runs another level's lane count on this CPU, slowly, for testing. */
#if defined(VECTOR_BYTES)
#elif defined(__AVX512F__)
#define VECTOR_BYTES 64
#define INTRINSIC(name) _mm512_##name##_pd
#define LESS_BITS(a, b) _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ)
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define INTRINSIC(name) _mm256_##name##_pd
#define LESS_BITS(a, b) _mm256_movemask_pd((vec)((a) < (b)))
#elif defined(__SSE2__)
#define VECTOR_BYTES 16
#define INTRINSIC(name) _mm_##name##_pd
#define LESS_BITS(a, b) _mm_movemask_pd((vec)((a) < (b)))
#else
#define VECTOR_BYTES 16
#endif

enum { LANES = VECTOR_BYTES / 8 };
typedef double vec __attribute__((vector_size(VECTOR_BYTES)));
typedef double unaligned_vec __attribute__((vector_size(VECTOR_BYTES), aligned(8), may_alias));
typedef unsigned long long vec_bits __attribute__((vector_size(VECTOR_BYTES)));

#define load(address) ((vec) * (const unaligned_vec *)(address))
#define store(address, value) (*(unaligned_vec *)(address) = (value))
#define splat(value) ((double)(value) - (vec){0})
#define lane(value, index) ((value)[index])
#define low_bits_to_exponent(value) ((vec)((vec_bits)(value) << 52))
#define set_low_bit(bits, index) ((vec)((vec_bits)(bits) | ((vec_bits){0} + 1) << ((vec_bits)(index) & 63)))
#define keep_if_equal(a, b, value) ((vec)((vec_bits)((a) == (b)) & (vec_bits)(value)))

static inline unsigned long long or_lanes(vec bits) {
    unsigned long long all = 0;
    for (int i = 0; i < LANES; i++) all |= ((vec_bits)bits)[i];
    return all;
}

#ifdef INTRINSIC
#define vector_max INTRINSIC(max)
#define vector_min INTRINSIC(min)
#define vector_sqrt INTRINSIC(sqrt)
#define less_bits LESS_BITS
#define keep_in_register(value) __asm__("" : "+v"(value)) /* or GCC loads it again for each use */
#elif defined(__aarch64__) && VECTOR_BYTES == 16
/* As on x86, a comparison with NaN gives b; Arm's own maximum and minimum would give NaN. */
static inline vec vector_max(vec a, vec b) { return vbslq_f64(vcgtq_f64(a, b), a, b); }
static inline vec vector_min(vec a, vec b) { return vbslq_f64(vcltq_f64(a, b), a, b); }
static inline vec vector_sqrt(vec a) { return vsqrtq_f64(a); }
static inline int less_bits(vec a, vec b) { return vaddvq_u64(vcltq_f64(a, b) & (uint64x2_t){1, 2}); }
#define keep_in_register(value) __asm__("" : "+w"(value))
#else
#define keep_in_register(value) ((void)0)
#define EACH_LANE(statement) for (int i = 0; i < LANES; i++) statement
static inline vec vector_max(vec a, vec b) { EACH_LANE(a[i] = a[i] > b[i] ? a[i] : b[i]); return a; }
static inline vec vector_min(vec a, vec b) { EACH_LANE(a[i] = a[i] < b[i] ? a[i] : b[i]); return a; }
static inline vec vector_sqrt(vec a) { EACH_LANE(a[i] = __builtin_sqrt(a[i])); return a; }
static inline int less_bits(vec a, vec b) { int m = 0; EACH_LANE(m |= (a[i] < b[i]) << i); return m; }
#endif
