// SPDX-License-Identifier: GPL-2.0-only
/*
 * A front end for any backend in Dom0, worked by hand: pages, grants, event
 * channels and a ring's producer index. What the rings say is up to
 * tests/backends/ringtest.py. For the lab only, and can't be unloaded.
 *
 * Write a command to /proc/ringtest/command, and read its result there.
 * /proc/ringtest/window is a stream of the bytes that "window" last chose.
 */
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/proc_fs.h>
#include <linux/vmalloc.h>
#include <xen/events.h>
#include <xen/grant_table.h>
#include <xen/page.h>
#include <xen/xen.h>

#define PAGES 1024U

static DEFINE_MUTEX(lock);
static void *memory;
static loff_t window, window_end;
static int result;

/* Returns the first of `count` consecutive references, which grant nothing. */
static int reserve(unsigned int count)
{
	grant_ref_t first;

	return gnttab_alloc_grant_reference_seq(count, &first) ?: first;
}

static int grant(grant_ref_t ref, unsigned int page, unsigned int count,
		 domid_t domid, bool read_only)
{
	if (page > PAGES || count > PAGES - page)
		return -ERANGE;

	while (count--) {
		unsigned long pfn = vmalloc_to_pfn(memory + page++ * PAGE_SIZE);

		gnttab_grant_foreign_access_ref(ref++, domid, pfn_to_gfn(pfn),
						read_only);
	}
	return 0;
}

/* Returns how many are in use, and so stay. All remain reserved. */
static int revoke(grant_ref_t ref, unsigned int count)
{
	int in_use = 0;

	while (count--)
		in_use += !gnttab_end_foreign_access_ref(ref++);
	return in_use;
}

/* It stays masked: the tests poll for responses. */
static int open_port(void)
{
	struct evtchn_alloc_unbound op = { .dom = DOMID_SELF, .remote_dom = 0 };

	return HYPERVISOR_event_channel_op(EVTCHNOP_alloc_unbound, &op) ?: op.port;
}

/* Every kind of ring begins with req_prod. */
static int push(unsigned int page, u32 req_prod, evtchn_port_t port)
{
	if (page >= PAGES)
		return -ERANGE;

	/* The back end must see the requests before their count. */
	virt_store_release((u32 *)(memory + page * PAGE_SIZE), req_prod);
	notify_remote_via_evtchn(port);
	return 0;
}

static int set_window(loff_t start, loff_t size)
{
	if (start + size > PAGES * PAGE_SIZE)
		return -ERANGE;

	window = start;
	window_end = start + size;
	return 0;
}

static int run(const char *line)
{
	unsigned int a, b, c, d, e;

	if (sscanf(line, "reserve %u", &a) == 1)
		return reserve(a);
	if (sscanf(line, "grant %u %u %u %u %u", &a, &b, &c, &d, &e) == 5)
		return grant(a, b, c, d, e);
	if (sscanf(line, "revoke %u %u", &a, &b) == 2)
		return revoke(a, b);
	if (!strcmp(line, "port"))
		return open_port();
	if (sscanf(line, "push %u %u %u", &a, &b, &c) == 3)
		return push(a, b, c);
	if (sscanf(line, "window %u %u", &a, &b) == 2)
		return set_window(a, b);
	return -EINVAL;
}

static ssize_t command_write(struct file *file, const char __user *text,
			     size_t size, loff_t *pos)
{
	char line[80] = "";

	if (size >= sizeof(line))
		return -E2BIG;
	if (copy_from_user(line, text, size))
		return -EFAULT;

	guard(mutex)(&lock);
	result = run(line);
	return result < 0 ? result : size;
}

static ssize_t command_read(struct file *file, char __user *to, size_t size,
			    loff_t *pos)
{
	char text[16];

	guard(mutex)(&lock);
	return simple_read_from_buffer(to, size, pos, text,
				       scnprintf(text, sizeof(text), "%d\n", result));
}

static ssize_t window_write(struct file *file, const char __user *from,
			    size_t size, loff_t *pos)
{
	guard(mutex)(&lock);
	return simple_write_to_buffer(memory, window_end, &window, from, size) ?: -ENOSPC;
}

static ssize_t window_read(struct file *file, char __user *to, size_t size,
			   loff_t *pos)
{
	guard(mutex)(&lock);
	return simple_read_from_buffer(to, size, &window, memory, window_end);
}

static const struct proc_ops command_ops = {
	.proc_read = command_read,
	.proc_write = command_write,
};

static const struct proc_ops window_ops = {
	.proc_read = window_read,
	.proc_write = window_write,
};

static int __init ringtest_init(void)
{
	struct proc_dir_entry *directory;

	if (!xen_domain())
		return -ENODEV;

	memory = vzalloc(PAGES * PAGE_SIZE);
	directory = proc_mkdir("ringtest", NULL);
	if (memory && directory &&
	    proc_create("command", 0600, directory, &command_ops) &&
	    proc_create("window", 0600, directory, &window_ops))
		return 0;

	proc_remove(directory);
	vfree(memory);
	return -ENOMEM;
}
module_init(ringtest_init);

MODULE_DESCRIPTION("Scripted front end for testing Xen's backends");
MODULE_LICENSE("GPL");
