/* SPDX-License-Identifier: GPL-2.0-only */
/* As much of Xen's PV interface as the kernel uses, for 32-bit PAE and 64-bit guests. */
#ifndef XEN_H
#define XEN_H

typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;

#define IS_32BIT	(sizeof(long) == 4)
#define PAGE_SHIFT	12
#define PAGE_SIZE	4096
#define SLOTS		512
#define DOMID_SELF	0x7ff0

#define PRESENT		0x001ULL
#define RW		0x002ULL
#define ACCESSED	0x020ULL
#define ADDRESS		0x000ffffffffff000ULL

/* Where the slots that Xen fills begin in a 32-bit guest's last L2, and lie in an L4. */
#define L2_XEN_FIRST	428
#define L4_XEN_FIRST	256
#define L4_XEN_LAST	271

enum hypercall {
	SET_TRAP_TABLE = 0,
	MMU_UPDATE = 1,
	MEMORY_OP = 12,
	UPDATE_VA_MAPPING = 14,
	VM_ASSIST = 21,
	VCPU_OP = 24,
	SET_SEGMENT_BASE = 25,
	MMUEXT_OP = 26,
	SCHED_OP = 29,
	EVENT_CHANNEL_OP = 32,
};

/* In the low bits of a request's address. */
enum { UPDATE_MACHPHYS = 1, UPDATE_PRESERVE_AD = 2, UPDATE_UNKNOWN = 4 };
enum { MEMORY_DECREASE = 1, MEMORY_CURRENT = 3 };
enum { SCHED_YIELD = 0, SCHED_SHUTDOWN = 2 };
enum { EVENT_SEND = 4 };
enum { NO_FLUSH = 0, FLUSH_PAGE = 2, ON_ALL_VCPUS = 4 };

enum mmuext {
	PIN_L1 = 0,
	UNPIN = 4,
	CLEAR_PAGE = 16,
	SEMIWR_QUERY = 0x50420000,
	SEMIWR_MARK = 0x50420001,
	SEMIWR_UNMARK = 0x50420002,
	L1_WRPROTECT = 0x50420010,
};

struct start_info {
	char magic[32];
	unsigned long pages, shared_info;
	u32 flags;
	unsigned long store_mfn;
	u32 store_port;
	unsigned long console_mfn;
	u32 console_port;
	u64 *root_table;
	unsigned long table_frames;
	unsigned long *mfns;
};

struct request {
	u64 address, value;
};

static long hypercall(long number, unsigned long a, unsigned long b, unsigned long c,
		      unsigned long d)
{
#ifdef __x86_64__
	register unsigned long r10 asm("r10") = d;

	asm volatile("syscall"
		     : "+a" (number), "+D" (a), "+S" (b), "+d" (c), "+r" (r10)
		     : : "rcx", "r11", "memory");
#else
	asm volatile("int $0x82"
		     : "+a" (number), "+b" (a), "+c" (b), "+d" (c), "+S" (d) : : "memory");
#endif
	return number;
}

static int mmu_update(const struct request *requests, unsigned int count, unsigned int *done)
{
	return hypercall(MMU_UPDATE, (unsigned long)requests, count, (unsigned long)done,
			 DOMID_SELF);
}

static int mmuext(enum mmuext command, unsigned long first, unsigned long second)
{
	unsigned long op[] = { command, first, second };

	return hypercall(MMUEXT_OP, (unsigned long)op, 1, 0, DOMID_SELF);
}

static int map_page(const void *page, u64 entry, unsigned long flush)
{
	if (IS_32BIT)
		return hypercall(UPDATE_VA_MAPPING, (unsigned long)page, entry, entry >> 32, flush);
	return hypercall(UPDATE_VA_MAPPING, (unsigned long)page, entry, flush, 0);
}

/* For the calls that take a command and a pointer. */
static long command(enum hypercall number, unsigned int what, void *argument)
{
	return hypercall(number, what, (unsigned long)argument, 0, 0);
}

/* The notes by which the toolstack knows a PV kernel, here one that is mapped from address 0. */
#define NOTE(type, data)						\
	asm(".pushsection .note.Xen, \"a\", @note; .balign 4\n"		\
	    ".long 4, 2f - 1f, " #type "; .asciz \"Xen\"\n"		\
	    "1: " data "; 2: .balign 4; .popsection")

NOTE(3, ".long 0");
NOTE(4, ".long 0");
NOTE(5, ".asciz \"xen-3.0\"");
NOTE(8, ".asciz \"generic\"");
NOTE(9, ".asciz \"yes\"");

/* Xen passes the start info in %esi, and a page of stack. */
#ifdef __x86_64__
asm(".pushsection .text; .globl _start; _start: mov %rsi, %rdi; call start; .popsection");
#else
asm(".pushsection .text; .globl _start; _start: push %esi; call start; .popsection");
#endif

#endif
