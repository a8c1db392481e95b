// SPDX-License-Identifier: GPL-2.0-only
/*
 * Xen's shortcuts see every entry of a table:
 *
 *	fastpath_validate TABLE FIRST SECOND entries|l1tf LEVEL
 *	fastpath_validate TABLE FIRST SECOND preempted LEVEL STRIDE
 *	fastpath_validate TABLE FIRST SECOND wrprotect|runs
 *	fastpath_validate query
 *
 * Tables are built in the frame TABLE, with entries that point to the other two.
 */
#include "fastpath_frames.h"

#define RUN_LENGTH		140	/* more than twice what Xen does under one lock */
#define PREEMPTIONS		100

static void check_pair(int level, const size_t index[2])
{
	for (int i = 0; i < 2; i++)
		set(index[i], targets[i] * PAGE | PRESENT_WRITABLE);

	expect(!pin(table, level), "a valid L%d table was refused", level);
	for (int i = 0; i < 2; i++)
		expect(referenced(targets[i], level), "L%d entry %zu was skipped", level, index[i]);
	unpin(table);
	expect(!referenced(targets[1], level), "L%d entry %zu was not released", level, index[1]);

	/* Now make the first entry a forbidden one. The refusal must undo the second. */
	expect(!pin(targets[0], other_level(level)), "L%d entry %zu was not released",
	       level, index[0]);
	expect(pin(table, level), "a forbidden L%d entry %zu was accepted", level, index[0]);
	unpin(targets[0]);
	expect(!referenced(targets[1], level), "a refusal leaked L%d entry %zu", level, index[1]);

	for (int i = 0; i < 2; i++)
		set(index[i], 0);
}

/* Every index, each with a partner: in turn its neighbour and a distant entry. */
static void check_entries(int level)
{
	for (size_t i = 0; i < ENTRIES; i++) {
		size_t index[2] = { i, (i + (i % 3 ? 1 + i * 37 % (ENTRIES - 1) : 1)) % ENTRIES };

		if (level == 4 && XEN_SLOT(index[1]))
			index[1] = 0;
		if (level < 4 || !XEN_SLOT(i))
			check_pair(level, index);
	}
}

/* An entry that is absent but names a frame, in the middle of an empty table. */
static void offer_l1tf_entry(int level)
{
	set(301, targets[0] * PAGE);
	pin(table, level);
}

/*
 * Xen reports no request done when it preempts a lone pin, and one when that
 * has finished. Only another vCPU can see the zero in between.
 */
static _Atomic uint32_t pin_progress = 1;
static _Atomic int preemptions;

static void *count_preemptions(void *unused)
{
	run_on(1);
	while (preemptions < PREEMPTIONS) {
		while (pin_progress)
			;
		preemptions++;
		while (!pin_progress)
			;
	}
	return NULL;
}

/* Chain the three frames through every @stride'th entry; a @mask of 0 undoes that. */
static void link_frames(size_t stride, uint64_t mask)
{
	for (size_t i = 0; i < ENTRIES; i += stride) {
		if (!XEN_SLOT(i))
			set(i, (targets[0] * PAGE | PRESENT_WRITABLE) & mask);
		set_in(targets[0], i, (targets[1] * PAGE | PRESENT_WRITABLE) & mask);
	}
}

/*
 * Pin and unpin until timer ticks have preempted enough pins. An entry that is
 * skipped or repeated on resuming leaves a reference behind, or makes Xen drop
 * one that it doesn't hold.
 */
static void check_preempted(int level, size_t stride)
{
	uint64_t request[3] = { MMUEXT_PIN_L1_TABLE + level - 1, table };
	uint64_t call[6] = { HYPERVISOR_MMUEXT_OP, (uintptr_t)request, 1,
			     (uintptr_t)&pin_progress, DOMID_SELF };
	pthread_t watcher;

	link_frames(stride, ~0UL);
	need(!pthread_create(&watcher, NULL, count_preemptions, NULL));
	while (preemptions < PREEMPTIONS) {
		expect(ioctl(privcmd, PRIVCMD_HYPERCALL, call) >= 0, "a valid table was refused");
		expect(referenced(targets[1], level - 1), "a pinned table holds no reference");
		unpin(table);
		expect(!referenced(targets[1], level - 1), "an unpinned table holds a reference");
	}
	need(!pthread_join(watcher, NULL));
	link_frames(stride, 0);
}

static void check_wrprotect_range(size_t first, size_t count, size_t inside, size_t outside)
{
	set(inside, targets[0] * PAGE | PRESENT_WRITABLE);
	set(outside, targets[1] * PAGE | PRESENT_WRITABLE);
	need(!pin(table, 1));
	/* Twice, since a repeat must drop no second reference. */
	for (int i = 0; i < 2; i++) {
		expect(!wrprotect(slot(first), count), "a valid range was refused");
		expect(!referenced(targets[0], 1), "entry %zu is still writable", inside);
		expect(referenced(targets[1], 1), "entry %zu is outside, yet protected", outside);
	}
	unpin(table);
	set(inside, 0);
	set(outside, 0);
}

static void check_wrprotect(void)
{
	check_wrprotect_range(0, 1, 0, 1);
	check_wrprotect_range(100, 50, 100, 99);
	check_wrprotect_range(100, 50, 149, 150);
	check_wrprotect_range(1, ENTRIES - 1, ENTRIES - 1, 0);

	expect(wrprotect(slot(0), 1) == EINVAL, "a frame that is no table was accepted");
	expect(wrprotect(-PAGE, 1) == EINVAL, "an invalid frame was accepted");
	need(!pin(table, 2));
	expect(wrprotect(slot(0), 1) == EINVAL, "an L2 table was accepted");
	unpin(table);

	set(ENTRIES - 1, targets[0] * PAGE | PRESENT_WRITABLE);
	need(!pin(table, 1));
	expect(wrprotect(slot(0) + 4, 1) == EINVAL, "a misaligned range was accepted");
	expect(wrprotect(slot(1), ENTRIES) == EINVAL, "a range beyond the table was accepted");
	expect(wrprotect(slot(1), UINT32_MAX) == EINVAL, "a range that wraps was accepted");
	expect(mmuext(MMUEXT_L1_WRPROTECT, slot(0), ENTRIES, DOMID_XEN) == EPERM,
	       "a foreign domain was accepted");
	expect(referenced(targets[0], 1), "a refused call changed an entry");
	unpin(table);
}

/* Requests for one table, of which number @bad is forbidden and its neighbours leave a trace. */
static void check_run(size_t bad)
{
	uint64_t requests[RUN_LENGTH + 1][2];

	for (size_t i = 0; i <= RUN_LENGTH; i++) {
		requests[i][0] = slot(i);
		requests[i][1] = 0;
	}
	requests[bad - 1][1] = targets[0] * PAGE | PRESENT_WRITABLE;
	requests[bad][1] = table * PAGE | PRESENT_WRITABLE;
	requests[bad + 1][1] = targets[1] * PAGE | PRESENT_WRITABLE;

	expect(hypercall(HYPERVISOR_MMU_UPDATE, requests, RUN_LENGTH + 1, DOMID_SELF),
	       "request %zu mapped the table writable", bad);
	expect(done == bad, "request %zu failed, but %u are reported done", bad, done);
	expect(referenced(targets[0], 1), "request %zu was skipped", bad - 1);
	expect(!referenced(targets[1], 1), "request %zu was done after a failure", bad + 1);

	/* Nothing beyond the count is a request. */
	requests[bad - 1][1] = 0;
	requests[bad][1] = requests[bad + 1][1];
	expect(!hypercall(HYPERVISOR_MMU_UPDATE, requests, bad, DOMID_SELF) && done == bad,
	       "%u of %zu valid requests are reported done", done, bad);
	expect(!referenced(targets[0], 1), "request %zu was skipped", bad - 1);
	expect(!referenced(targets[1], 1), "Xen went beyond %zu requests", bad);
}

/* Xen has a shortcut for all but the first of a run of updates. */
static int update_in_run(size_t index, uint64_t value)
{
	uint64_t requests[2][2] = { { slot(0) }, { slot(index), value } };

	return hypercall(HYPERVISOR_MMU_UPDATE, requests, 2, DOMID_SELF);
}

static void check_write_access(void)
{
	uint64_t read_only = targets[0] * PAGE | PRESENT, writable = read_only | PRESENT_WRITABLE;

	need(!update_in_run(1, read_only));
	for (int i = 0; i < 2; i++) {
		need(!update_in_run(1, writable));
		expect(referenced(targets[0], 1), "an entry became writable without a reference");
	}
	for (int i = 0; i < 2; i++) {
		need(!update_in_run(1, read_only));
		expect(!referenced(targets[0], 1), "a read-only entry kept its type reference");
	}

	need(!pin(targets[0], 1));
	expect(update_in_run(1, writable), "a table's entry became writable");
	unpin(targets[0]);
	need(!update_in_run(1, 0));
}

static void check_runs(void)
{
	need(!pin(table, 1));
	check_write_access();
	for (size_t bad = 1; bad < RUN_LENGTH; bad++)
		check_run(bad);
	unpin(table);
}

int main(int argc, char **argv)
{
	open_privcmd();

	if (argc == 2 && !strcmp(argv[1], "query")) {
		printf("%d\n", -wrprotect(0, 0));
		return 0;
	}
	if (argc < 5)
		errx(2, "too few arguments");
	read_frames(argv + 1);

	if (!strcmp(argv[4], "wrprotect"))
		check_wrprotect();
	else if (!strcmp(argv[4], "runs"))
		check_runs();
	else if (!strcmp(argv[4], "entries") && argc == 6)
		check_entries(atoi(argv[5]));
	else if (!strcmp(argv[4], "preempted") && argc == 7)
		check_preempted(atoi(argv[5]), atoi(argv[6]));
	else if (!strcmp(argv[4], "l1tf") && argc == 6)
		offer_l1tf_entry(atoi(argv[5]));
	else
		errx(2, "unknown check %s", argv[4]);
	return 0;
}
