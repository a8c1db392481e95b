/* SPDX-License-Identifier: GPL-2.0-only */
/* Output to the PV console. */
#ifndef CONSOLE_H
#define CONSOLE_H

#include "xen.h"

#define PAGE_ALIGNED _Alignas(PAGE_SIZE)

static PAGE_ALIGNED union {
	struct {
		char in[1024], out[2048];
		u32 in_taken, in_given, out_taken, out_given;
	};
	char page[PAGE_SIZE];
} ring;

static u32 console_port;

static void open_console(const struct start_info *info)
{
	map_page(&ring, (u64)info->console_mfn << PAGE_SHIFT | PRESENT | RW, FLUSH_PAGE);
	console_port = info->console_port;
}

static void drain_console(u32 left)
{
	while (ring.out_given - __atomic_load_n(&ring.out_taken, __ATOMIC_ACQUIRE) > left) {
		command(EVENT_CHANNEL_OP, EVENT_SEND, &console_port);
		command(SCHED_OP, SCHED_YIELD, 0);
	}
}

static void put_char(char c)
{
	drain_console(sizeof(ring.out) - 1);
	ring.out[ring.out_given % sizeof(ring.out)] = c;
	__atomic_store_n(&ring.out_given, ring.out_given + 1, __ATOMIC_RELEASE);
}

static void put_number(u32 number)
{
	if (number >= 10)
		put_number(number / 10);
	put_char('0' + number % 10);
}

/* Knows %c, %s and %d. */
static void print(const char *format, ...)
{
	__builtin_va_list arguments;

	__builtin_va_start(arguments, format);
	for (; *format; format++) {
		if (*format != '%') {
			put_char(*format);
		} else if (*++format == 'c') {
			put_char(__builtin_va_arg(arguments, int));
		} else if (*format == 's') {
			for (const char *s = __builtin_va_arg(arguments, const char *); *s; s++)
				put_char(*s);
		} else {
			int number = __builtin_va_arg(arguments, int);

			if (number < 0)
				put_char('-');
			put_number(number < 0 ? -number : number);
		}
	}
	__builtin_va_end(arguments);
}

static void power_off(void)
{
	u32 reason = 0;

	drain_console(0);
	command(SCHED_OP, SCHED_SHUTDOWN, &reason);
}

#endif
