// SPDX-License-Identifier: GPL-2.0-only
/*
 * The safety tests' hands inside a PV guest. For the lab only: it hands raw
 * hypercalls and a DMA engine to root, and can't be unloaded.
 *
 * Write "COMMAND NUMBER..." to /proc/frametest and read one line back: zero
 * and the results, or a negative errno. The module judges nothing; the tests
 * do, through tests/support/frametest.py.
 */
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/string.h>
#include <xen/xen.h>

#include "frametest.h"

static const struct {
	const char *name;
	int (*run)(struct ft_call *call);
	unsigned int min_words;
} commands[] = {
	{ "alloc", ft_cmd_alloc, 1 },
	{ "release", ft_cmd_release, 0 },
	{ "map", ft_cmd_map, 2 },
	{ "pin", ft_cmd_pin, 2 },
	{ "unpin", ft_cmd_unpin, 1 },
	{ "poke", ft_cmd_poke, 2 },
	{ "exchange", ft_cmd_exchange, 2 },
	{ "balloon", ft_cmd_balloon, 1 },
	{ "grant", ft_cmd_grant, 2 },
	{ "end-grant", ft_cmd_end_grant, 1 },
	{ "map-grant", ft_cmd_map_grant, 2 },
	{ "unmap-grant", ft_cmd_unmap_grant, 2 },
	{ "query", ft_cmd_query, 2 },
	{ "batch", ft_cmd_batch, 7 },
	{ "preempted", ft_cmd_preempted, 2 },
	{ "system", ft_cmd_system, 0 },
	{ "tables", ft_cmd_tables, 1 },
	{ "marked", ft_cmd_marked, 1 },
	{ "cached", ft_cmd_cached, 0 },
	{ "claim", ft_cmd_claim, 1 },
	{ "bait", ft_cmd_bait, 0 },
	{ "drop-bait", ft_cmd_drop_bait, 0 },
	{ "dma", ft_cmd_dma, 0 },
	{ "dma-write", ft_cmd_dma_write, 1 },
	{ "dma-read", ft_cmd_dma_read, 0 },
	{ "race", ft_cmd_race, 4 },
	{ "grants", ft_cmd_grants, 1 },
	{ "end-grants", ft_cmd_end_grants, 0 },
	{ "map-grants", ft_cmd_map_grants, 2 },
	{ "unmap-grants", ft_cmd_unmap_grants, 3 },
	{ "unmap-halves", ft_cmd_unmap_halves, 4 },
	{ "churn", ft_cmd_churn, 3 },
	{ "churn-apart", ft_cmd_churn_apart, 6 },
	{ "overdraw", ft_cmd_overdraw, 0 },
	{ "accept-transfer", ft_cmd_accept_transfer, 1 },
	{ "transfer", ft_cmd_transfer, 3 },
	{ "balloon-out", ft_cmd_balloon_out, 2 },
	{ "balloon-in", ft_cmd_balloon_in, 0 },
	{ "exchange-all", ft_cmd_exchange_all, 3 },
	{ "in-pause", ft_cmd_in_pause, 2 },
};

static DEFINE_MUTEX(lock);
static struct ft_call call;
static int status;

static int run(char *line)
{
	const char *name = strsep(&line, " ");
	unsigned int i;

	call.nr_in = 0;
	call.nr_out = 0;
	while (line) {
		if (call.nr_in == FT_MAX_WORDS)
			return -E2BIG;
		if (kstrtoul(strsep(&line, " "), 0, &call.in[call.nr_in++]))
			return -EINVAL;
	}

	for (i = 0; i < ARRAY_SIZE(commands); i++)
		if (!strcmp(name, commands[i].name))
			return call.nr_in < commands[i].min_words ?
			       -EINVAL : commands[i].run(&call);
	return -ENOENT;
}

static ssize_t ft_write(struct file *file, const char __user *text, size_t size,
			loff_t *pos)
{
	char *line;

	if (size > PAGE_SIZE)
		return -E2BIG;
	line = memdup_user_nul(text, size);
	if (IS_ERR(line))
		return PTR_ERR(line);

	mutex_lock(&lock);
	status = run(strim(line));
	mutex_unlock(&lock);

	kfree(line);
	return size;
}

static int ft_show(struct seq_file *file, void *unused)
{
	unsigned int i;

	mutex_lock(&lock);
	seq_printf(file, "%d", status);
	for (i = 0; i < call.nr_out; i++)
		seq_printf(file, " %ld", call.out[i]);
	seq_putc(file, '\n');
	mutex_unlock(&lock);
	return 0;
}

static int ft_open(struct inode *inode, struct file *file)
{
	return single_open(file, ft_show, NULL);
}

static const struct proc_ops ft_ops = {
	.proc_open = ft_open,
	.proc_read = seq_read,
	.proc_write = ft_write,
	.proc_lseek = seq_lseek,
	.proc_release = single_release,
};

static int __init ft_init(void)
{
	if (!xen_pv_domain())
		return -ENODEV;
	if (ft_edu_init())
		return -ENOMEM;
	return proc_create("frametest", 0600, NULL, &ft_ops) ? 0 : -ENOMEM;
}
module_init(ft_init);

MODULE_DESCRIPTION("Test driver for Xen's semi-writable frames");
MODULE_LICENSE("GPL");
