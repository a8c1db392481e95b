// SPDX-License-Identifier: GPL-2.0-only
/*
 * The calls that clear and move entries keep to their ranges, keep the frames'
 * references right, and refuse bad input:
 *
 *	fastpath_ranges TABLE OTHER DATA take|move|move-race
 *	fastpath_ranges query
 */
#include "fastpath_frames.h"

#define MMUEXT_L1_TAKE	0x50420011
#define MMUEXT_L1_MOVE	0x50420012
#define RANGE_MAX	64
#define RACES		2000
#define SOFTWARE_BITS	0xe00
#define ACCESSED_DIRTY	0x60
#define GLOBAL		0x100	/* Xen sets it in every user entry. */
#define NOT_PRESENT	0xffffffffffff000

#define OTHER		targets[0]
#define DATA		targets[1]
#define MAPPING		(DATA * PAGE | PRESENT_WRITABLE | ACCESSED_DIRTY | GLOBAL)

struct range {
	uint64_t first, to;
	uint32_t nr, flags;
};

static uint64_t taken[RANGE_MAX + 1];

static int call(uint64_t command, struct range range)
{
	return mmuext(command, (uintptr_t)&range, 0, DOMID_SELF);
}

static uint64_t other_slot(size_t index)
{
	return OTHER * PAGE + index * sizeof(uint64_t);
}

/* This is the only way to read an entry here. */
static uint64_t take_one(uint64_t address)
{
	need(!call(MMUEXT_L1_TAKE, (struct range) { address, (uintptr_t)taken, 1 }));
	return taken[0];
}

static void check_take_range(size_t first, size_t count, size_t inside, size_t outside)
{
	set(inside, MAPPING);
	set(outside, NOT_PRESENT);
	memset(taken, 0xff, sizeof(taken));

	need(!call(MMUEXT_L1_TAKE, (struct range) { slot(first), (uintptr_t)taken, count }));
	for (size_t i = 0; i < count; i++)
		expect(taken[i] == (first + i == inside ? MAPPING : 0),
		       "entry %zu was returned as %#lx", first + i, taken[i]);
	expect(taken[count] == ~0UL, "Xen wrote beyond the array");
	expect(!referenced(DATA, 1), "entry %zu was not released", inside);
	expect(!take_one(slot(inside)), "entry %zu was not cleared", inside);
	expect(take_one(slot(outside)) == NOT_PRESENT, "entry %zu is outside, yet taken", outside);
}

/* @good would change the last entry of the table. */
static void check_refusals(uint64_t command, struct range good)
{
	struct range bad[] = { good, good, good, good, good, good };

	bad[0].first -= 4;
	bad[1].nr++;
	bad[2].first -= RANGE_MAX * sizeof(uint64_t);
	bad[2].nr += RANGE_MAX;
	bad[3].nr = UINT32_MAX;
	bad[4].first = -PAGE;
	bad[5].first = DATA * PAGE;

	set(ENTRIES - 1, MAPPING);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		expect(call(command, bad[i]) == EINVAL, "bad range %zu was accepted", i);
	for (int bit = 0; bit < 32; bit++) {
		bad[0] = good;
		bad[0].flags = 1U << bit;
		if (command == MMUEXT_L1_TAKE || !(bad[0].flags & SOFTWARE_BITS))
			expect(call(command, bad[0]) == EINVAL, "flag %d was accepted", bit);
	}
	expect(mmuext(command, 0, 0, DOMID_SELF) == EFAULT, "a null argument was accepted");
	expect(mmuext(command, (uintptr_t)&good, 0, DOMID_XEN) == EPERM,
	       "a foreign domain was accepted");
	expect(take_one(slot(ENTRIES - 1)) == MAPPING, "a refused call changed an entry");
}

static void check_take(void)
{
	struct range last = { slot(ENTRIES - 1), (uintptr_t)taken, 1 };
	void *array;

	check_take_range(0, 1, 0, 1);
	check_take_range(100, RANGE_MAX, 100, 99);
	check_take_range(100, RANGE_MAX, 100 + RANGE_MAX - 1, 100 + RANGE_MAX);
	check_take_range(ENTRIES - 2, 2, ENTRIES - 1, 0);
	check_refusals(MMUEXT_L1_TAKE, last);

	set(ENTRIES - 1, MAPPING);
	last.to = 0xffff830000000000;
	expect(call(MMUEXT_L1_TAKE, last) == EFAULT, "Xen wrote to its own memory");
	expect(take_one(slot(ENTRIES - 1)) == MAPPING, "a failed take changed an entry");
	expect(!referenced(DATA, 1), "a bad array leaked a reference");

	/* Only the first half of this array can be written. */
	array = map_anonymous(0, 2, MAP_PRIVATE);
	poke(array, 0, 1);
	need(!munmap(array + PAGE, PAGE));
	set(0, MAPPING);
	set(1, NOT_PRESENT);
	expect(call(MMUEXT_L1_TAKE, (struct range) { slot(0), (uintptr_t)array + PAGE - 8, 2 }) ==
	       EFAULT, "a short array was accepted");
	expect(referenced(DATA, 1), "a failed take dropped a reference");
	expect(take_one(slot(0)) == MAPPING && take_one(slot(1)) == NOT_PRESENT,
	       "a failed take changed an entry");
}

static void check_move(void)
{
	struct range range = { slot(10), other_slot(ENTRIES - RANGE_MAX), RANGE_MAX, SOFTWARE_BITS };
	struct range last = { slot(ENTRIES - 1), other_slot(0), 1 };

	expect(call(MMUEXT_L1_MOVE, range) == EINVAL, "a frame that is no table was filled");
	need(!pin(OTHER, 2));
	set(10, MAPPING);
	expect(call(MMUEXT_L1_MOVE, range) == EINVAL, "an L2 table was filled");
	expect(take_one(slot(10)) == MAPPING, "a bad destination cost an entry");
	unpin(OTHER);
	need(!pin(OTHER, 1));

	/* The last one replaces an entry, whose reference has to go. */
	set(9, MAPPING);
	set(10, MAPPING);
	set(11, NOT_PRESENT);
	set(10 + RANGE_MAX - 1, MAPPING);
	set(10 + RANGE_MAX, MAPPING);
	set_in(OTHER, ENTRIES - 1, MAPPING);
	need(!call(MMUEXT_L1_MOVE, range));

	expect(take_one(slot(9)) && take_one(slot(10 + RANGE_MAX)), "an entry outside was moved");
	expect(!take_one(slot(10)) && !take_one(slot(10 + RANGE_MAX - 1)), "an entry was copied");
	expect(take_one(slot(11)) == NOT_PRESENT, "an entry that isn't present was moved");
	expect(take_one(range.to) == (MAPPING | SOFTWARE_BITS), "the first entry didn't arrive");
	expect(referenced(DATA, 1), "a moved entry holds no reference");
	expect(take_one(other_slot(ENTRIES - 1)) == (MAPPING | SOFTWARE_BITS),
	       "the last entry didn't arrive");
	expect(!referenced(DATA, 1), "a move leaked a reference");

	/* Within one table, onto itself in part. */
	set(20, MAPPING);
	set(21, MAPPING & ~ACCESSED_DIRTY);
	need(!call(MMUEXT_L1_MOVE, (struct range) { slot(20), slot(21), 2 }));
	expect(take_one(slot(21)) == MAPPING && take_one(slot(22)) == (MAPPING & ~ACCESSED_DIRTY),
	       "an overlapping move lost an entry");
	expect(!referenced(DATA, 1), "an overlapping move leaked a reference");

	check_refusals(MMUEXT_L1_MOVE, last);
	range.to += sizeof(uint64_t);
	expect(call(MMUEXT_L1_MOVE, range) == EINVAL, "a destination beyond the table was accepted");
	unpin(OTHER);
}

static atomic_bool stop;

static void *pin_and_unpin(void *unused)
{
	run_on(1);
	while (!stop) {
		need(!pin(OTHER, 1));
		unpin(OTHER);
	}
	return unused;
}

/* The destination keeps ceasing to be a table. A move is whole, or changes nothing. */
static void check_move_race(void)
{
	struct range range = { slot(0), other_slot(0), RANGE_MAX };
	unsigned long moved = 0, refused = 0;
	pthread_t thread;

	need(!pthread_create(&thread, NULL, pin_and_unpin, NULL));
	while (moved < RACES || refused < RACES) {
		int error;

		set(0, MAPPING);
		error = call(MMUEXT_L1_MOVE, range);
		expect(take_one(slot(0)) == (error ? MAPPING : 0),
		       error ? "a failed move changed an entry" : "an entry was copied");
		++*(error ? &refused : &moved);
	}
	stop = true;
	need(!pthread_join(thread, NULL));
	expect(!referenced(DATA, 1), "a move leaked a reference");
}

int main(int argc, char **argv)
{
	open_privcmd();

	if (argc == 2 && !strcmp(argv[1], "query")) {
		printf("%d %d\n", -call(MMUEXT_L1_TAKE, (struct range) {}),
		       -call(MMUEXT_L1_MOVE, (struct range) {}));
		return 0;
	}
	if (argc != 5)
		errx(2, "usage: fastpath_ranges TABLE OTHER DATA take|move|move-race");
	read_frames(argv + 1);

	need(!pin(table, 1));
	if (!strcmp(argv[4], "take"))
		check_take();
	else if (!strcmp(argv[4], "move"))
		check_move();
	else
		check_move_race();
	unpin(table);
	return 0;
}
