// SPDX-License-Identifier: GPL-2.0-only
/*
 * A 64-bit PV kernel that changes the upper entries of the tables that its two vCPUs run on, and
 * asks about Xen's other shortcuts for forks and context switches. It prints as pvkernel.c does.
 *
 * Xen finds a guest's L1 entries through its linear mapping. If a TLB still has that as it was,
 * an update lands in a table that has been unlinked. So there are two chains of tables, either of
 * which can map REGION, and after each change both vCPUs look where their updates land. All tables
 * are pinned beforehand, so that no change of type flushes a TLB.
 *
 * tests/fastpaths/pvkernel.py knows the right answers.
 */
#include "vcpus.h"

#define ROUNDS		16
#define MOST_ROUNDS	1000
#define ROOT_SLOT	16
#define REGION		((u64 *)((u64)ROOT_SLOT << 39))
/* The requests between an update and the end of its call, where Xen flushes. */
#define DELAY		4096

#define LARGE_PAGE	0x80
#define MSR_KERNEL_GS	0xc0000101
#define MSR_USER_GS	0xc0000102

enum { ASSIST_ENABLE = 0, ASSIST_WRITABLE_TABLES = 2 };
enum { SEGMENT_USER_GS = 1, SEGMENT_KERNEL_GS = 2 };

/* The level of the entry that is changed, and the chain that it leads to. */
static enum level level;
static int chain;
/* What each vCPU has counted in the present case. */
static int counts[2];

/* A chain's table. Level 0 is the page at REGION: an L1 table that is mapped read-only. */
static enum frame link(int which, int height)
{
	return SPARE + 4 * which + height;
}

/* The entry that leads to REGION or, with an @offset of 1, its unused neighbour. */
static const u64 *upper_entry(int offset)
{
	return level == L4 ? &boot->root_table[ROOT_SLOT + offset] :
			     &frames[link(0, level)][offset];
}

static u64 upper_address(int offset)
{
	const u64 *word = upper_entry(offset);

	return ((u64)mfn_at(word) << PAGE_SHIFT) + (u64)word % PAGE_SIZE;
}

static void set_upper(int offset, int which)
{
	must(update_at(upper_address(offset), entry(link(which, level - 1), RW)));
}

static void clear_upper(int offset)
{
	must(update_at(upper_address(offset), 0));
}

static void build_chains(void)
{
	for (int which = 0; which < 2; which++) {
		must(update(link(which, 0), 0, entry(link(which, 0), 0)));
		must(pin(link(which, 0), L1));
		for (int height = L1; height < L4; height++) {
			must(update(link(which, height), 0,
				    entry(link(which, height - 1), height > L1 ? RW : 0)));
			must(pin(link(which, height), height));
		}
	}
	level = L4;
	set_upper(0, 0);
}

static void drop_chains(void)
{
	level = L4;
	clear_upper(0);
	for (enum frame frame = link(0, 0); frame <= link(1, L3); frame++)
		must(unpin(frame));
}

/*
 * Both uses of the linear mapping, counting those that miss the present chain. An update by
 * address depends on the L3 and L4 entries, and an emulated write on the L2 entry too.
 */
static void use_linear_mapping(int vcpu)
{
	int slot = 1 + vcpu;

	must(map_page(REGION + slot * SLOTS, entry(GUARD, 0), NO_FLUSH));
	/* A stale copy of the root has no REGION, and only probe() survives a fault. */
	if (probe(REGION))
		__atomic_store_n(&REGION[slot], entry(GUARD, 0), __ATOMIC_RELAXED);
	for (int height = 0; height <= L1; height++) {
		counts[vcpu] += !probe(&frames[link(chain, height)][slot]);
		must(update(link(0, height), slot, 0));
		must(update(link(1, height), slot, 0));
	}
}

static void begin(const char *name)
{
	counts[0] = 0;
	counts[1] = 0;
	print("%s %s:", name, level_names[level]);
}

static void finish(const char *what)
{
	print(" %s0=%d %s1=%d\n", what, counts[0], what, counts[1]);
	chain = 0;
	set_upper(0, chain);
}

static void link_other_chain(int vcpu)
{
	chain = !chain;
	set_upper(0, chain);
}

/* One table takes the place of another. */
static void replace(void)
{
	begin("replace");
	for (int round = 0; round < ROUNDS; round++) {
		link_other_chain(0);
		on_both(use_linear_mapping);
	}
	finish("stale");
}

/* One vCPU clears the entry, and then the other sets it. */
static void relink(void)
{
	begin("relink");
	for (int round = 0; round < ROUNDS; round++) {
		clear_upper(0);
		on_other(link_other_chain);
		on_both(use_linear_mapping);
	}
	finish("stale");
}

static _Atomic enum { STARTING, WATCHING, CLEARED } stage;
static int overlaps;

static void link_at_once(int vcpu)
{
	use_linear_mapping(vcpu);
	stage = WATCHING;
	while (probe(upper_entry(0)))
		;
	overlaps += stage != CLEARED;
	link_other_chain(vcpu);
	use_linear_mapping(vcpu);
}

/* The same, but before the call that cleared the entry has come to its flush. */
static void overtake(void)
{
	static struct request requests[1 + DELAY];

	begin("overtake");
	requests[0] = (struct request){ upper_address(0), 0 };
	for (int i = 1; i <= DELAY; i++)
		requests[i] = (struct request){
			address(T, 0) | UPDATE_MACHPHYS, (u64)frames[T] >> PAGE_SHIFT
		};

	overlaps = 0;
	for (int round = 0; round < MOST_ROUNDS && overlaps < ROUNDS; round++) {
		stage = STARTING;
		current_job = link_at_once;
		while (stage != WATCHING)
			;
		must(mmu_update(requests, 1 + DELAY, 0));
		stage = CLEARED;
		wait_for_other();
		use_linear_mapping(0);
	}
	print(" overlaps=%d", overlaps);
	finish("stale");
}

static void look_through_window(int vcpu)
{
	probe(window);
}

static void count_old_window(int vcpu)
{
	counts[vcpu] += probe(window) == frames[link(0, 0)][0];
}

/* Does a change flush the TLBs? If not, they keep a mapping that was changed without a flush. */
static void flushes(const char *name, int was_present)
{
	begin(name);
	for (int round = 0; round < ROUNDS; round++) {
		if (was_present)
			set_upper(1, 0);
		must(map_page(window, entry(link(0, 0), 0), FLUSH_PAGE | ON_ALL_VCPUS));
		on_both(look_through_window);
		must(map_page(window, entry(link(1, 0), 0), NO_FLUSH));
		set_upper(1, 1);
		on_both(count_old_window);
		clear_upper(1);
	}
	must(map_page(window, 0, FLUSH_PAGE | ON_ALL_VCPUS));
	finish("kept");
}

static void count_unusable(int vcpu)
{
	const char *neighbour = (char *)REGION + (1UL << (PAGE_SHIFT + 9 * (level - 1)));

	counts[vcpu] += probe(neighbour) != (*upper_entry(1) ? frames[link(1, 0)][0] : 0);
}

/* An entry takes effect when it comes and goes. With XPTI, each CPU has a copy of the root. */
static void add_and_remove(void)
{
	begin("add");
	for (int round = 0; round < ROUNDS; round++) {
		set_upper(1, 1);
		on_both(count_unusable);
		clear_upper(1);
		on_both(count_unusable);
	}
	finish("wrong");
}

#define ROOTS	3

static enum frame root(int number)
{
	return link(2, 0) + number;
}

static void fill_root(int number)
{
	clear(root(number));
	for (int slot = 0; slot < 5; slot++)
		must(update(root(number), 120 * slot, entry(A, RW)));
}

/* Roots share the L3 table A. It stays a table for just as long as one of them is left. */
static void shared_l3(const char *name, int pinned)
{
	print("shared %s: after=", name);
	if (pinned)
		must(pin(A, L3));
	for (int number = 0; number < ROOTS; number++) {
		fill_root(number);
		must(pin(root(number), L4));
	}
	if (pinned)
		must(unpin(A));

	/* References that the general code takes and drops. */
	must(update(root(0), 1, entry(A, RW)));
	must(update(root(1), 120, 0));
	for (int number = 0; number < ROOTS; number++) {
		must(unpin(root(number)));
		print("%c", type_of(A));
	}
	print("\n");
}

/* A root that is refused for its last entry gives back what the others took. */
static void refused_root(const char *name, u64 last)
{
	int answer;

	must(pin(A, L3));
	fill_root(0);
	must(update(root(0), SLOTS - 1, last));
	answer = pin(root(0), L4);
	if (!answer)
		must(unpin(root(0)));
	print("refused %s: pin=%d held=%c", name, answer, type_of(A));
	must(unpin(A));
	print(" after=%c\n", type_of(A));
}

/* RDMSR ignores the upper half of %rcx, and clears those of its results. */
static int msr_is(u64 number, u64 value, int prefixed)
{
	u64 low = ~0ULL, high = ~0ULL;

	if (prefixed)
		asm volatile("ds rdmsr" : "+a" (low), "+d" (high) : "c" (number));
	else
		asm volatile("rdmsr" : "+a" (low), "+d" (high) : "c" (number | 1ULL << 40));
	return low == (u32)value && high == value >> 32;
}

/* A prefix sends the instruction through the emulator. */
static void gs_bases(int vcpu)
{
	static const u64 bases[] = { 0, 0xfffff000, 0x7fff12345678, 0xffff800087654320 };
	const u64 kernels = 0x1234000;

	must(hypercall(SET_SEGMENT_BASE, SEGMENT_KERNEL_GS, kernels, 0, 0));
	for (int i = 0; i < 8; i++) {
		u64 base = bases[i % 4] + vcpu;

		if (i < 4)
			must(hypercall(SET_SEGMENT_BASE, SEGMENT_USER_GS, base, 0, 0));
		else
			asm volatile("wrmsr" : : "c" (MSR_USER_GS), "a" (base), "d" (base >> 32));
		counts[vcpu] += !msr_is(MSR_USER_GS, base, 0) + !msr_is(MSR_USER_GS, base, 1) +
				!msr_is(MSR_KERNEL_GS, kernels, 0);
	}
}

void start(const struct start_info *info)
{
	open_console(info);
	take_frames(info);
	must(hypercall(VM_ASSIST, ASSIST_ENABLE, ASSIST_WRITABLE_TABLES, 0, 0));
	start_other_vcpu();

	on_both(gs_bases);
	print("gs: wrong0=%d wrong1=%d\n", counts[0], counts[1]);

	build_chains();
	for (level = L2; level <= L4; level++) {
		replace();
		relink();
		overtake();
		flushes("absent", 0);
		flushes("present", 1);
		add_and_remove();
	}
	drop_chains();

	shared_l3("unpinned", 0);
	shared_l3("pinned", 1);
	refused_root("writable", entry(BUSY, RW));
	refused_root("other-level", entry(GUARD, RW));
	refused_root("large", entry(A, RW | LARGE_PAGE));

	return_frames();
	power_off();
}
