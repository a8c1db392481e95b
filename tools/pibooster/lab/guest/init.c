// SPDX-License-Identifier: GPL-2.0-only
/*
 * The initramfs's /init: mount the root disk, graft the initramfs's payload onto
 * it, and hand over to the boot script.  It is C because every process costs
 * tens of milliseconds under emulation.
 *
 * The kernel passes its unknown parameters on as the environment:
 *	lab_root=DEVICE	the root disk; by default, namespace 1 of the NVMe "root"
 *	lab_read_only=1	mount it read-only, with temporary files in memory
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <glob.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define PAYLOAD "/opt/pibooster"

static void mount_at(const char *source, const char *path, const char *type, unsigned long flags)
{
	mkdir(path, 0755);
	if (mount(source, path, type, flags, NULL))
		err(1, "cannot mount %s on %s", source, path);
}

static bool attribute_is(const char *disk, const char *name, const char *wanted)
{
	char path[256], value[64];
	bool match;
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", disk, name);
	file = fopen(path, "r");
	if (!file)
		return false;
	match = fscanf(file, "%63s", value) == 1 && !strcmp(value, wanted);
	fclose(file);
	return match;
}

/* Controllers and namespaces are probed in parallel, so their numbers vary. */
static bool find_nvme_root(char *device, size_t size)
{
	bool found = false;
	glob_t disks;
	size_t i;

	if (glob("/sys/block/nvme*", 0, NULL, &disks))
		return false;
	for (i = 0; i < disks.gl_pathc && !found; i++) {
		const char *disk = disks.gl_pathv[i];

		found = attribute_is(disk, "device/serial", "root") &&
			attribute_is(disk, "nsid", "1");
		snprintf(device, size, "/dev/%s", basename(disk));
	}
	globfree(&disks);
	return found;
}

/* This waits for ever.  The host decides when a boot has taken too long. */
static void mount_root(const char *named, bool read_only)
{
	unsigned long flags = MS_NOATIME | (read_only ? MS_RDONLY : 0);
	char found[64];

	mkdir("/new", 0755);
	for (;; usleep(20000)) {
		if (!named && !find_nvme_root(found, sizeof(found)))
			continue;
		if (!mount(named ?: found, "/new", "ext4", flags, NULL))
			return;
		if (errno != ENOENT && errno != ENXIO)
			err(1, "cannot mount the root disk");
	}
}

int main(void)
{
	bool read_only = getenv("lab_read_only");

	mount_at("devtmpfs", "/dev", "devtmpfs", 0);
	mount_at("sysfs", "/sys", "sysfs", 0);
	mount_root(getenv("lab_root"), read_only);

	mount_at("/opt", "/new/opt", NULL, MS_BIND);
	mount_at("/dev", "/new/dev", NULL, MS_MOVE);
	mount_at("/sys", "/new/sys", NULL, MS_MOVE);
	if (chdir("/new") || mount(".", "/", NULL, MS_MOVE, NULL) || chroot(".") || chdir("/"))
		err(1, "cannot switch to the root disk");

	mount_at("proc", "/proc", "proc", 0);
	mount_at("tmpfs", "/run", "tmpfs", 0);
	mount_at("tmpfs", "/dev/shm", "tmpfs", 0);
	mount_at("devpts", "/dev/pts", "devpts", 0);
	if (read_only) {
		mount_at("tmpfs", "/tmp", "tmpfs", 0);
		mount_at("tmpfs", "/var/tmp", "tmpfs", 0);
		mount_at("tmpfs", "/root", "tmpfs", 0);
	}
	/* A native boot or a user's own kernel may lack these. */
	mount("xenfs", "/proc/xen", "xenfs", 0, NULL);
	mount("cgroup2", "/sys/fs/cgroup", "cgroup2", 0, NULL);
	mount("tracefs", "/sys/kernel/tracing", "tracefs", 0, NULL);

	if (symlink("/proc/self/fd", "/dev/fd") || symlink("fd/0", "/dev/stdin") ||
	    symlink("fd/1", "/dev/stdout") || symlink("fd/2", "/dev/stderr"))
		err(1, "cannot link /dev/fd");

	execl("/bin/sh", "sh", PAYLOAD "/lab/boot.sh", NULL);
	err(1, "cannot run the boot script");
}
