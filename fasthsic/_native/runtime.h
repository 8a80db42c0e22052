/* What differs by platform: OpenMP, memory limits, the CPU's features and its floating-point mode. */
#include <sys/mman.h>
#include <sys/resource.h>

static int is_limited(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

static int can_map(size_t size) {
    if (!is_limited(RLIMIT_AS) && !is_limited(RLIMIT_DATA)) return 1;
    int flags = MAP_PRIVATE | MAP_ANON | MAP_NORESERVE;
    void *room = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    return room != MAP_FAILED && munmap(room, size) == 0;
}

#ifdef _OPENMP
#include <omp.h>
#define HAS_OPENMP 1
#else
#define HAS_OPENMP 0
#define omp_get_max_threads() 1
#define omp_set_num_threads(count) ((void)(count))
#endif

#ifdef HAVE_OMP_PAUSE
#define stop_workers() omp_pause_resource_all(omp_pause_soft)
#else
#define stop_workers() ((void)0)
#endif

#ifdef __x86_64__
#include <xmmintrin.h>
#define has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define has_avx512() (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && \
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
#define get_float_mode() _mm_getcsr()
#define set_float_mode(mode) _mm_setcsr(mode)
#else
#define has_avx2() 0
#define has_avx512() 0
#define get_float_mode() 0
#define set_float_mode(mode) ((void)(mode))
#endif
#define FLUSH_DENORMALS 0x8000
