/* Under the address sanitiser, memory between an arena's buffers is marked as out of bounds. */
#pragma once
#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#define RED_ZONE 256
#define forbid_access __asan_poison_memory_region
#define allow_access __asan_unpoison_memory_region
#else
#define RED_ZONE 0
#define forbid_access(address, size) ((void)0)
#define allow_access(address, size) ((void)0)
#endif
