/* What differs by platform: memory limits, OpenMP, the CPU's features and its floating-point mode. */
#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

static size_t physical_bytes(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    return GlobalMemoryStatusEx(&status) ? status.ullTotalPhys : SIZE_MAX;
}
#define address_space_bytes() SIZE_MAX
#define can_map(size) 1

#else
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static size_t limit_of(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur : SIZE_MAX;
}
#define physical_bytes() ((size_t)sysconf(_SC_PAGESIZE) * sysconf(_SC_PHYS_PAGES))
#define address_space_bytes() limit_of(RLIMIT_AS)

static int can_map(size_t size) {
    if (limit_of(RLIMIT_AS) == SIZE_MAX && limit_of(RLIMIT_DATA) == SIZE_MAX) return 1;
    int flags = MAP_PRIVATE | MAP_ANON | MAP_NORESERVE;
    void *room = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    return room != MAP_FAILED && munmap(room, size) == 0;
}
#endif

#ifdef _OPENMP
#include <omp.h>
#define HAS_OPENMP 1
#else
#define HAS_OPENMP 0
#define omp_get_max_threads() 1
#endif

static _Thread_local int own_limit; /* 0 to follow OpenMP's */

#if defined(_OPENMP) && !defined(_WIN32)
/* Which library serves our OpenMP calls is known only at run time, as another may have come first. */
static int ready_openmp_for_fork(void) {
    enum { SOFT_PAUSE = 1 };
    Dl_info found;
    if (!dladdr((void *)omp_get_max_threads, &found)) return 0;
    void *library = dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    if (!library) return 0;
    /* LLVM's and Intel's crash in the child if they were paused. They see to a fork themselves,
       unless this variable says not to, as joblib and scikit-learn make it.
       GNU's waits in the child for workers that are gone, unless a pause has ended them. */
    const char *at_fork = getenv("KMP_INIT_AT_FORK");
    int (*pause_all)(int) = (int (*)(int))dlsym(library, "omp_pause_resource_all");
    int ready = dlsym(library, "kmp_get_blocktime") ? !at_fork || strchr("1TtYy", *at_fork)
                                                    : pause_all && pause_all(SOFT_PAUSE) == 0;
    dlclose(library);
    return ready;
}
#else
#define ready_openmp_for_fork() 1
#endif

/* On Windows, libgomp's destructor for an ending thread runs after GCC has freed that thread's
   local storage, which may by then be another's. So its key, which static linking puts within reach,
   is replaced by one with no destructor, and a pause ends the thread's workers instead. */
#if defined(_OPENMP) && defined(_WIN32)
#include <pthread.h>
extern pthread_key_t gomp_thread_destructor;
#define MUST_END_WORKERS 1
#define drop_thread_destructor() pthread_key_create(&gomp_thread_destructor, NULL)
#define end_workers() omp_pause_resource_all(omp_pause_soft)
#else
#define MUST_END_WORKERS 0
#define drop_thread_destructor() ((void)0)
#define end_workers() ((void)0)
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
