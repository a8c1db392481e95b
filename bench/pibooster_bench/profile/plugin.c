// SPDX-License-Identifier: GPL-2.0-only
/*
 * A QEMU TCG plugin that counts how often each instruction runs between the
 * guest's markers, on all CPUs together. They must share a thread, as they do
 * under -icount. Its first argument is out=FILE, where each dump appends
 *
 *	ADDRESS COUNT BYTES	for every kernel and hypervisor instruction run
 *	user COUNT		for all of user space; this ends the dump
 *
 * An address is listed once for each translation block that holds it.
 *
 * QEMU leaves a PVH guest whenever that reads CR2 or CR3, so for each of its
 * page faults, and Xen emulates the TSC for most domains, as QEMU's isn't
 * invariant. The lab's Xen adds an exit after each interrupt that it injects.
 * Hardware has none of these exits, so Xen's work for them isn't counted.
 * Nor does QEMU tell Xen the length of the instruction that caused an exit, as
 * hardware does. A second argument, skip=HEX, is the address of the function
 * that then decodes it, which is left out with all that it calls.
 */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "markers.h"
#include "qemu_api.h"

int qemu_plugin_version = PLUGIN_API;

#define MAX_CPUS	64
#define IS_XEN(address)	((address) >> 43 == 0xffff800000000000 >> 43)

struct instruction {
	uint64_t address;
	uint8_t size;
	uint8_t bytes[15];
};

struct block {
	struct block *next;	/* in "executed", while count is not zero */
	uint64_t count;
	uint64_t end;
	size_t length;
	struct instruction instructions[];
};

static FILE *out;
static bool counting;
static struct block *executed;
static uint64_t user_count;
static uint64_t skipped_function;

#define ANY_GUEST_BLOCK	1

static struct {
	/* Unless zero, Xen isn't counted until it gets here, or returns to a guest. */
	uint64_t skip_until;
	uint64_t last_xen_block_end;
} cpus[MAX_CPUS];

static void dump(void)
{
	for (; executed; executed = executed->next) {
		for (size_t i = 0; i < executed->length; i++) {
			const struct instruction *insn = &executed->instructions[i];

			fprintf(out, "%" PRIx64 " %" PRIu64 " ", insn->address, executed->count);
			for (size_t j = 0; j < insn->size; j++)
				fprintf(out, "%02x", insn->bytes[j]);
			fputc('\n', out);
		}
		executed->count = 0;
	}
	fprintf(out, "user %" PRIu64 "\n", user_count);
	fflush(out);
	user_count = 0;
}

static void on_marker(unsigned int cpu, void *marker)
{
	counting = (uintptr_t)marker == MARKER_RESUME;
	if ((uintptr_t)marker == MARKER_DUMP)
		dump();
}

static void on_user_block(unsigned int cpu, void *length)
{
	cpus[cpu].skip_until = 0;
	if (counting)
		user_count += (uintptr_t)length;
}

static void count(struct block *block)
{
	if (counting && !block->count++) {
		block->next = executed;
		executed = block;
	}
}

static void on_linux_block(unsigned int cpu, void *block)
{
	cpus[cpu].skip_until = 0;
	count(block);
}

static void on_xen_block(unsigned int cpu, void *data)
{
	struct block *block = data;
	uint64_t start = block->instructions[0].address;

	/* A call ends its block, so that block's end is the return address. */
	if (start == cpus[cpu].skip_until)
		cpus[cpu].skip_until = 0;
	else if (start == skipped_function && !cpus[cpu].skip_until)
		cpus[cpu].skip_until = cpus[cpu].last_xen_block_end;
	cpus[cpu].last_xen_block_end = block->end;

	if (!cpus[cpu].skip_until)
		count(block);
}

static void on_false_exit(unsigned int cpu, void *unused)
{
	cpus[cpu].skip_until = ANY_GUEST_BLOCK;
}

static bool starts_with(const struct instruction *insn, const char *code)
{
	return insn->size >= strlen(code) && !memcmp(insn->bytes, code, strlen(code));
}

/* rdtsc, rdtscp, or a move from CR2 or CR3. */
static bool exits_only_in_qemu(const struct instruction *insn)
{
	return starts_with(insn, "\x0f\x31") || starts_with(insn, "\x0f\x01\xf9") ||
	       (starts_with(insn, "\x0f\x20") && insn->bytes[2] >> 4 == 0xd) ||
	       (starts_with(insn, "\x41\x0f\x20") && insn->bytes[3] >> 4 == 0xd);
}

static void decode(const struct qemu_plugin_insn *from, struct instruction *to)
{
	size_t size = qemu_plugin_insn_size(from);

	to->address = qemu_plugin_insn_vaddr(from);
	to->size = size < sizeof(to->bytes) ? size : sizeof(to->bytes);
	qemu_plugin_insn_data(from, to->bytes, to->size);
}

/* Zero for any other instruction. */
static uint32_t marker_in(const struct instruction *insn)
{
	const size_t opcode_size = strlen(MARKER_OPCODE);
	uint32_t marker = 0;

	if (insn->size == opcode_size + sizeof(marker) && starts_with(insn, MARKER_OPCODE))
		memcpy(&marker, insn->bytes + opcode_size, sizeof(marker));
	return marker;
}

static void watch_guest_instruction(struct qemu_plugin_insn *from)
{
	struct instruction insn;
	uint32_t marker;

	decode(from, &insn);
	if (exits_only_in_qemu(&insn))
		qemu_plugin_register_vcpu_insn_exec_cb(from, on_false_exit, NO_REGISTERS, NULL);

	marker = marker_in(&insn);
	if (marker >= MARKER_RESUME && marker <= MARKER_DUMP)
		qemu_plugin_register_vcpu_insn_exec_cb(from, on_marker, NO_REGISTERS,
						       (void *)(uintptr_t)marker);
}

static void on_translation(struct qemu_plugin_tb *tb, void *unused)
{
	size_t length = qemu_plugin_tb_n_insns(tb);
	bool xen = IS_XEN(qemu_plugin_tb_vaddr(tb));
	struct block *block;

	/* Xen and Linux both live in the upper half of the address space. */
	if (!(qemu_plugin_tb_vaddr(tb) >> 63)) {
		for (size_t i = 0; i < length; i++)
			watch_guest_instruction(qemu_plugin_tb_get_insn(tb, i));
		qemu_plugin_register_vcpu_tb_exec_cb(tb, on_user_block, NO_REGISTERS,
						     (void *)length);
		return;
	}

	/* Never freed: QEMU doesn't say when it drops a translation. */
	block = calloc(1, sizeof(*block) + length * sizeof(struct instruction));
	if (!block)
		abort();
	block->length = length;
	for (size_t i = 0; i < length; i++) {
		struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(tb, i);

		decode(insn, &block->instructions[i]);
		block->end = block->instructions[i].address + block->instructions[i].size;
		if (!xen)
			watch_guest_instruction(insn);
		else if (marker_in(&block->instructions[i]) == MARKER_FALSE_EXIT)
			qemu_plugin_register_vcpu_insn_exec_cb(insn, on_false_exit, NO_REGISTERS,
							       NULL);
	}
	qemu_plugin_register_vcpu_tb_exec_cb(tb, xen ? on_xen_block : on_linux_block,
					     NO_REGISTERS, block);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	if (argc < 1 || argc > 2 || strncmp(argv[0], "out=", strlen("out=")) ||
	    (argc == 2 && sscanf(argv[1], "skip=%" SCNx64, &skipped_function) != 1)) {
		fputs("pibooster plugin: expected out=FILE, and perhaps skip=HEX\n", stderr);
		return -1;
	}
	out = fopen(argv[0] + strlen("out="), "a");
	if (!out) {
		perror(argv[0]);
		return -1;
	}
	qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation, NULL);
	return 0;
}
