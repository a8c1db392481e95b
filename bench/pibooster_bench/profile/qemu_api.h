/* SPDX-License-Identifier: GPL-2.0-only */
/* Debian doesn't package QEMU's plugin header, so declare the part we use. */
#ifndef PIBOOSTER_QEMU_API_H
#define PIBOOSTER_QEMU_API_H

#include <stddef.h>
#include <stdint.h>

struct qemu_plugin_tb;
struct qemu_plugin_insn;
typedef void (*exec_fn)(unsigned int cpu, void *data);
typedef void (*translate_fn)(struct qemu_plugin_tb *tb, void *data);

/* QEMU 11.1's. One whose interface no longer matches refuses to load the plugin. */
#define PLUGIN_API	7
#define NO_REGISTERS	0

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, translate_fn fn, void *data);
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *tb, exec_fn fn,
					  int flags, void *data);
void qemu_plugin_register_vcpu_insn_exec_cb(struct qemu_plugin_insn *insn,
					    exec_fn fn, int flags, void *data);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *tb);
uint64_t qemu_plugin_tb_vaddr(const struct qemu_plugin_tb *tb);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *tb, size_t i);
uint64_t qemu_plugin_insn_vaddr(const struct qemu_plugin_insn *insn);
size_t qemu_plugin_insn_size(const struct qemu_plugin_insn *insn);
size_t qemu_plugin_insn_data(const struct qemu_plugin_insn *insn, void *to, size_t size);

#endif
