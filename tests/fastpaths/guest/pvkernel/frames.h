/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The frames that the cases work on, and what can be seen of them. All but BUSY are mapped
 * read-only, which gives them no type. A frame is named by its index, never by its machine number.
 */
#ifndef FRAMES_H
#define FRAMES_H

#include "console.h"

enum frame {
	T,		/* the table under test */
	A, B,		/* what its entries refer to */
	ROOT, LAST_L2,	/* what a 32-bit guest needs above or below T */
	GUARD,		/* always a pinned L1 table */
	BUSY,		/* always mapped writable */
	SPARE,
	FRAMES = SPARE + 70
};

/* XEN_L2 is the L2 in slot 3 of a 32-bit guest's L3, which ends with Xen's own entries. */
enum level { L1 = 1, L2, L3, L4, XEN_L2 };

static const char *const level_names[] = { 0, "l1", "l2", "l3", "l4", "xen-l2" };
static PAGE_ALIGNED u64 frames[FRAMES][SLOTS];
static PAGE_ALIGNED char window[PAGE_SIZE];
static const struct start_info *boot;
static int unprepared;

static unsigned long mfn_at(const void *page)
{
	return boot->mfns[(unsigned long)page >> PAGE_SHIFT];
}

static unsigned long mfn(enum frame frame)
{
	return mfn_at(frames[frame]);
}

static u64 address(enum frame frame, int slot)
{
	return ((u64)mfn(frame) << PAGE_SHIFT) + slot * sizeof(u64);
}

static u64 entry(enum frame frame, u64 flags)
{
	return address(frame, 0) | PRESENT | flags;
}

/* Xen validates the entry if the frame is a table, and just stores it otherwise. */
static int update_at(u64 where, u64 value)
{
	struct request request = { where, value };

	return mmu_update(&request, 1, 0);
}

static int update(enum frame frame, int slot, u64 value)
{
	return update_at(address(frame, slot), value);
}

/* For the steps around a case's question, which no Xen refuses. */
static void must(int answer)
{
	if (answer) {
		print(" unprepared=%d", answer);
		unprepared++;
	}
}

static int pin(enum frame frame, enum level level)
{
	return mmuext(PIN_L1 + level - L1, mfn(frame), 0);
}

static int unpin(enum frame frame)
{
	return mmuext(UNPIN, mfn(frame), 0);
}

static void clear(enum frame frame)
{
	must(mmuext(CLEAR_PAGE, mfn(frame), 0));
}

static int is_empty(enum frame frame)
{
	for (int slot = 0; slot < SLOTS; slot++)
		if (frames[frame][slot])
			return 0;
	return 1;
}

/*
 * 'T' if the frame is a table, so can't be mapped writable; 'W' if it is mapped writable, so can't
 * be a table although it is empty; and otherwise '-'.
 */
static char type_of(enum frame frame)
{
	if (map_page(window, entry(frame, RW), NO_FLUSH))
		return 'T';
	must(map_page(window, 0, NO_FLUSH));
	if (!is_empty(frame))
		return '-';
	if (pin(frame, L1))
		return 'W';
	must(unpin(frame));
	return '-';
}

static void print_types(const char *label)
{
	print(" %s=%c%c%c", label, type_of(T), type_of(A), type_of(B));
}

static int is_xens(enum level level, int slot)
{
	return (level == XEN_L2 && slot >= L2_XEN_FIRST) ||
	       (level == L4 && slot >= L4_XEN_FIRST && slot <= L4_XEN_LAST);
}

/* FRAMES stands for any frame but these. */
static enum frame frame_in(u64 value)
{
	enum frame frame = 0;

	while (frame < FRAMES && address(frame, 0) != (value & ADDRESS))
		frame++;
	return frame;
}

/* How many of T's entries are the guest's, and a digest of their slots, frames and flags. */
static void print_entries(enum level level)
{
	u32 count = 0, digest = 0;

	for (int slot = 0; slot < SLOTS; slot++) {
		u64 value = frames[T][slot], flags = value & ~ADDRESS;

		if (!value || (is_xens(level, slot) && frame_in(value) == FRAMES))
			continue;
		count++;
		digest = (digest * 521 + slot) * 521 + frame_in(value);
		digest = digest * 4099 + (u32)(flags | flags >> 40);
	}
	print(" entries=%d digest=%d", count, digest >> 1);
}

static void take_frames(const struct start_info *info)
{
	boot = info;
	must(map_page(window, 0, FLUSH_PAGE));
	for (enum frame frame = 0; frame < FRAMES; frame++)
		if (frame != BUSY)
			must(map_page(frames[frame], entry(frame, 0), FLUSH_PAGE));
	must(pin(GUARD, L1));
}

/* Xen frees a frame only with its last reference, so this finds leaks that leave no type. */
static void return_frames(void)
{
	static unsigned long list[FRAMES];
	struct {
		unsigned long *list, count;
		u32 order, flags;
		unsigned short domain;
	} op = { list, FRAMES, 0, 0, DOMID_SELF };
	int before = command(MEMORY_OP, MEMORY_CURRENT, &op.domain);

	must(unpin(GUARD));
	for (enum frame frame = 0; frame < FRAMES; frame++) {
		must(map_page(frames[frame], 0, FLUSH_PAGE));
		list[frame] = mfn(frame);
	}
	must(command(MEMORY_OP, MEMORY_DECREASE, &op) - FRAMES);
	before -= command(MEMORY_OP, MEMORY_CURRENT, &op.domain);
	print("end: leaked=%d unprepared=%d\n", FRAMES - before, unprepared);
}

#endif
