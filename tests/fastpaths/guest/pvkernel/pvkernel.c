// SPDX-License-Identifier: GPL-2.0-only
/*
 * A PV kernel that asks Xen to validate page tables, prints the answers and powers off. Each case
 * is one line, "NAME: KEY=VALUE...", and is the same on every boot. "held" and "after" give the
 * types of the frames T, A and B while T is pinned and at the end.
 *
 * tests/fastpaths/test_pv_guests.py knows the right answers.
 */
#include "frames.h"

#define for_each(item, array) \
	for (typeof(&(array)[0]) item = (array); item < (&(array))[1]; item++)

#define RUN 200

/* Around the blocks of 16 that Xen skips when they are empty, and around Xen's own slots. */
static const int edges[] = {
	0, 1, 2, 3, 4, 14, 15, 16, 17, 31, 32, 255, 256, 271, 272, 427, 428, 495, 496, 510, 511
};
static const enum level levels[] = { L1, L2, L3, IS_32BIT ? XEN_L2 : L4 };
static struct request requests[SLOTS];

static void prepare(enum level level)
{
	for (enum frame frame = T; frame <= LAST_L2; frame++)
		if (!is_empty(frame))
			clear(frame);
	if (level == XEN_L2)
		must(update(ROOT, 3, entry(T, 0)));
	else if (level == L3 && IS_32BIT)
		must(update(T, 3, entry(LAST_L2, 0)));
}

static int pin_table(enum level level)
{
	return level == XEN_L2 ? pin(ROOT, L3) : pin(T, level);
}

/* Show what T holds, and what is left once it is unpinned. */
static void finish(enum level level, int pinned)
{
	print_types("held");
	print_entries(level);
	if (pinned)
		must(unpin(level == XEN_L2 ? ROOT : T));
	print_types("after");
	print("\n");
}

static void try_table(enum level level)
{
	int answer = pin_table(level);

	print(": pin=%d", answer);
	finish(level, !answer);
}

static u64 forbidden(enum level level)
{
	return entry(level == L1 ? GUARD : BUSY, RW);
}

static void put(int slot, const char *name, u64 value)
{
	must(update(T, slot, value));
	print(" %s@%d", name, slot);
}

static void begin(const char *group, enum level level)
{
	prepare(level);
	print("%s %s", group, level_names[level]);
}

static void sparse_tables(enum level level)
{
	begin("table", level);
	try_table(level);

	for (int slot = 0; slot < SLOTS; slot++) {
		begin("table", level);
		put(slot, "good", entry(A, RW));
		try_table(level);

		begin("table", level);
		put(slot, "bad", forbidden(level));
		try_table(level);
	}

	for_each(first, edges) {
		for_each(second, edges) {
			if (*second <= *first)
				continue;
			begin("table", level);
			put(*first, "good", entry(A, RW));
			put(*second, "good", entry(B, RW));
			try_table(level);

			/* The refusal has to give A back. */
			begin("table", level);
			put(*first, "good", entry(A, RW));
			put(*second, "bad", forbidden(level));
			try_table(level);

			/* An entry that is neither present nor zero ends a run of empty ones. */
			begin("table", level);
			put(*first, "absent", entry(A, RW) & ~PRESENT);
			put(*second, "good", entry(B, RW));
			try_table(level);
		}
	}
}

/* Entries that come after validation have to be found when the table is unpinned. */
static void late_entries(enum level level)
{
	for_each(slot, edges) {
		begin("late", level);
		must(pin_table(level));
		print(" good@%d: update=%d", *slot, update(T, *slot, entry(A, RW)));
		finish(level, 1);
	}
}

/* A 32-bit guest's L3 needs an L2 of its own in slot 3, whatever comes before. */
static void slot_3(void)
{
	for (int used = 0; used < 8; used++) {
		begin("slot3", L3);
		put(3, "zero", 0);
		for (int slot = 0; slot < 3; slot++)
			if (used & 1 << slot)
				put(slot, "good", entry(A, RW));
		try_table(L3);
	}

	begin("slot3", L3);
	put(3, "absent", entry(A, 0) & ~PRESENT);
	try_table(L3);

	begin("slot3", L3);
	put(0, "twice", entry(A, 0));
	put(3, "twice", entry(A, 0));
	try_table(L3);

	/* Stock Xen keeps its reference to an L2 that it refuses for this, so that is a page apart. */
	static PAGE_ALIGNED char lost[PAGE_SIZE];
	u64 shared = (u64)mfn_at(lost) << PAGE_SHIFT | PRESENT;

	begin("slot3", L3);
	must(map_page(lost, 0, FLUSH_PAGE));
	must(update(ROOT, 3, shared));
	must(pin(ROOT, L3));
	put(3, "shared", shared);
	try_table(L3);
	must(unpin(ROOT));
}

static void pin_empty(enum frame frame, enum level level)
{
	if (level == L3 && IS_32BIT)
		must(update(frame, 3, entry(ROOT, 0)));
	must(pin(frame, level));
}

static void linear_entries(enum level level)
{
	for_each(slot, edges) {
		for (u64 rw = 0; rw <= RW; rw += RW) {
			begin("linear", level);
			put(*slot, rw ? "self-rw" : "self", entry(T, rw));
			try_table(level);

			/* With A's own pin gone, only T's entry keeps it a table. */
			begin("linear", level);
			pin_empty(A, level);
			put(*slot, rw ? "peer-rw" : "peer", entry(A, rw));
			int answer = pin(T, level);

			must(unpin(A));
			print(": pin=%d", answer);
			finish(level, !answer);
		}
	}
}

/* A table may have linear entries or be the target of some, but not both. */
static void linear_chains(enum level level)
{
	begin("chain", level);
	for (enum frame frame = T; frame <= B; frame++)
		must(pin(frame, level));
	print(": first=%d", update(T, 16, entry(A, 0)));
	print(" mutual=%d", update(A, 15, entry(T, 0)));
	print(" above=%d", update(B, 15, entry(T, 0)));
	print(" below=%d", update(A, 15, entry(B, 0)));
	print(" self=%d", update(A, 31, entry(A, 0)));
	must(update(T, 16, 0));
	print(" reversed=%d", update(A, 15, entry(T, 0)));
	must(update(A, 15, 0));
	print(" again=%d", update(T, 511, entry(A, 0)));
	must(unpin(A));
	must(unpin(B));
	finish(level, 1);
}

/* Xen counts the linear entries that refer to a table in 16 bits. */
static void linear_limit(enum level level)
{
	unsigned int accepted = 0;
	enum frame frame;
	int answer = 0;

	begin("limit", level);
	must(pin(T, level));
	for (frame = SPARE; frame < FRAMES && !answer; frame++) {
		unsigned int count = 0, done = 0;

		for (int slot = 0; slot < SLOTS; slot++)
			if (!is_xens(level, slot))
				requests[count++] = (struct request){
					address(frame, slot), entry(T, 0)
				};
		must(pin(frame, level));
		answer = mmu_update(requests, count, &done);
		accepted += done;
	}
	print(": accepted=%d update=%d", accepted, answer);
	must(unpin(T));
	print_types("held");
	while (frame-- > SPARE) {
		must(unpin(frame));
		clear(frame);
	}
	print_types("after");
	print("\n");
}

/* As 32-bit kernels with linear tables do it: one L2 of an L3 maps itself and the last one. */
static void linear_pae(void)
{
	begin("pae", L2);
	must(update(ROOT, 2, entry(T, 0)));
	must(update(ROOT, 3, entry(A, 0)));
	must(update(T, 510, entry(T, 0)));
	print(": pin=%d", pin(ROOT, L3));
	print(" update=%d", update(T, 511, entry(A, 0)));
	print_types("held");
	must(unpin(ROOT));
	print_types("after");
	print("\n");
}

/* Through a linear entry in the tables that the kernel runs on, read the entry that maps A. */
static void linear_live(void)
{
	u64 table = IS_32BIT ? boot->root_table[0] & ADDRESS :
			       (u64)mfn_at(boot->root_table) << PAGE_SHIFT;
	const int slot = 16;
	u64 *entries = (u64 *)(unsigned long)((u64)slot << (IS_32BIT ? 21 : 39));
	int answer = update_at(table + slot * sizeof(u64), table | PRESENT);

	print("live: update=%d", answer);
	if (!answer)
		print(" found=%d", frame_in(entries[(unsigned long)frames[A] >> PAGE_SHIFT]) == A);
	print("\n");
	must(update_at(table + slot * sizeof(u64), 0));
}

static void try_run(unsigned int count)
{
	unsigned int done = 0;
	int answer = mmu_update(requests, count, &done);

	print(": update=%d done=%d", answer, done);
	finish(L1, 1);
}

/* Requests that map A writable throughout T, whose slots are empty or map B. */
static void begin_run(const char *group, int filled, unsigned int count)
{
	prepare(L1);
	print("%s %s", group, filled ? "filled" : "empty");
	for (unsigned int slot = 0; slot < count; slot++)
		requests[slot] = (struct request){ address(T, slot), entry(B, RW | ACCESSED) };
	if (filled)
		must(mmu_update(requests, count, 0));
	must(pin(T, L1));
	for (unsigned int slot = 0; slot < count; slot++)
		requests[slot].value = entry(A, RW);
}

/* One odd request in a run. Xen keeps the table locked for 64 at a time. */
static void runs(int filled)
{
	static const int places[] = { 0, 1, 2, 62, 63, 64, 65, 127, 128, 129, RUN - 1 };
	const struct {
		const char *name;
		enum frame table;
		int command;
		u64 value;
	} oddities[] = {
		{ "plain", T, 0, entry(A, RW) },
		{ "read-only", T, 0, entry(GUARD, 0) },
		{ "zero", T, 0, 0 },
		{ "preserve", T, UPDATE_PRESERVE_AD, entry(A, RW) },
		{ "elsewhere", GUARD, 0, 0 },
		{ "machphys", T, UPDATE_MACHPHYS, (unsigned long)frames[T] >> PAGE_SHIFT },
		{ "table", T, 0, entry(GUARD, RW) },
		{ "itself", T, 0, entry(T, RW) },
		{ "device", T, 0, 0xa0000 | PRESENT },
		{ "no-frame", T, 0, ADDRESS | PRESENT },
		{ "unknown", T, UPDATE_UNKNOWN, entry(A, RW) },
	};

	for_each(odd, oddities) {
		for_each(place, places) {
			begin_run("run", filled, RUN);
			requests[*place] = (struct request){
				address(odd->table, *place) | odd->command, odd->value
			};
			print(" %s@%d", odd->name, *place);
			try_run(RUN);
		}
	}
}

/* Each flag of an L1 entry: when the table is pinned, and within a run. */
static void flags(void)
{
	for (int bit = 1; bit < 64; bit++) {
		if (ADDRESS >> bit & 1)
			continue;
		begin("flag", L1);
		must(update(T, 16, entry(A, 1ULL << bit)));
		print(" %d", bit);
		try_table(L1);

		begin_run("flag", 0, 3);
		requests[1].value = entry(B, 1ULL << bit);
		print(" %d", bit);
		try_run(3);
	}
}

/* The only lines that may differ between stock and patched Xen. */
static void new_calls(void)
{
	u64 frame = mfn(B);
	struct {
		u64 frames;
		u32 count, done;
	} batch = { (unsigned long)&frame, 1, 0 };
	u32 query[2];

	prepare(L1);
	must(update(T, 0, entry(A, RW)));
	must(pin(T, L1));
	print("new: query=%d", mmuext(SEMIWR_QUERY, (unsigned long)query, 0));
	print(" mark=%d", mmuext(SEMIWR_MARK, (unsigned long)&batch, 0));
	batch.done = 0;
	print(" unmark=%d", mmuext(SEMIWR_UNMARK, (unsigned long)&batch, 0));
	print(" wrprotect=%d", mmuext(L1_WRPROTECT, address(T, 0), 1));
	finish(L1, 1);
}

void start(const struct start_info *info)
{
	open_console(info);
	print("kernel: bits=%d\n", IS_32BIT ? 32 : 64);
	take_frames(info);

	if (IS_32BIT) {
		slot_3();
		linear_pae();
	}
	for_each(level, levels) {
		sparse_tables(*level);
		late_entries(*level);
		if (*level == L1 || *level == XEN_L2)
			continue;
		linear_entries(*level);
		if (*level == L3 && IS_32BIT)
			continue;
		linear_chains(*level);
		linear_limit(*level);
	}
	linear_live();
	runs(0);
	runs(1);
	flags();
	new_calls();

	return_frames();
	power_off();
}
