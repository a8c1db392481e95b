// SPDX-License-Identifier: GPL-2.0-only
/*
 * A QEMU TCG plugin that counts the calls of one function, on any number of CPUs,
 * and slows nothing else down. Its arguments are address=HEX and out=FILE. The
 * first eight bytes of the file hold the count at all times.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "qemu_api.h"

int qemu_plugin_version = PLUGIN_API;

static uint64_t address, *count;

static void on_call(unsigned int cpu, void *unused)
{
	__atomic_add_fetch(count, 1, __ATOMIC_RELAXED);
}

/* A call or a jump always begins a new block. */
static void on_translation(struct qemu_plugin_tb *tb, void *unused)
{
	if (qemu_plugin_tb_vaddr(tb) == address)
		qemu_plugin_register_vcpu_tb_exec_cb(tb, on_call, NO_REGISTERS, NULL);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	if (argc != 2 || sscanf(argv[0], "address=%" SCNx64, &address) != 1 ||
	    strncmp(argv[1], "out=", strlen("out="))) {
		fputs("pibooster plugin: expected address=HEX and out=FILE\n", stderr);
		return -1;
	}
	count = mmap(NULL, sizeof(*count), PROT_READ | PROT_WRITE, MAP_SHARED,
		     open(argv[1] + strlen("out="), O_RDWR), 0);
	if (count == MAP_FAILED) {
		perror(argv[1]);
		return -1;
	}
	qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation, NULL);
	return 0;
}
