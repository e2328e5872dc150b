/* Small helpers that every layer uses. */
#ifndef GB_UTIL_H
#define GB_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KiB ((size_t)1 << 10)
#define MiB ((size_t)1 << 20)
#define GiB ((size_t)1 << 30)

#define GB_HUGE_PAGE (2 * MiB)

/* Devices with a higher ordinal are left to the driver. */
#define GB_MAX_DEVICES 16

/* Of the watcher's threads, as ps and a debugger show them. */
#define GB_THREAD_NAME "greenboost-vram"

#define ARRAY_SIZE(a) (sizeof(a) / sizeof((a)[0]))
#define container_of(ptr, type, member) ((type *)((char *)(ptr)-offsetof(type, member)))
#define GB_UNPACK(...) __VA_ARGS__

/* A list that ends with NULL. */
#define GB_WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

#define GB_EXPORT __attribute__((visibility("default")))
#define GB_PRINTF(fmt, first) __attribute__((format(printf, fmt, first)))

static inline size_t min_size(size_t a, size_t b)
{
	return a < b ? a : b;
}

static inline size_t max_size(size_t a, size_t b)
{
	return a > b ? a : b;
}

static inline size_t clamp_size(size_t value, size_t low, size_t high)
{
	return min_size(max_size(value, low), high);
}

/* a - b, or 0 where that would be negative. */
static inline size_t sub_floor(size_t a, size_t b)
{
	return a > b ? a - b : 0;
}

static inline size_t round_up(size_t value, size_t unit)
{
	return (value + unit - 1) / unit * unit;
}

static inline size_t round_down(size_t value, size_t unit)
{
	return value / unit * unit;
}

/* Not strncmp, which a sanitizer intercepts: the shim's dlsym uses this before that is ready. */
static inline bool starts_with(const char *text, const char *prefix)
{
	for (; *prefix; text++, prefix++)
		if (*text != *prefix)
			return false;
	return true;
}

/*
 * These three fold the case of ASCII alone. The C library's follow the program's locale, and in a
 * Turkish one, I is not the capital of i.
 */
static inline char to_upper(char c)
{
	if (c >= 'a' && c <= 'z')
		return (char)(c - 'a' + 'A');
	return c;
}

/* Whether the first @length bytes, or all if there are fewer, are the same in any case. */
static inline bool same_letters(const char *a, const char *b, size_t length)
{
	for (; length && (*a || *b); length--)
		if (to_upper(*a++) != to_upper(*b++))
			return false;
	return true;
}

static inline bool same_word(const char *a, const char *b)
{
	return same_letters(a, b, SIZE_MAX);
}

#endif
