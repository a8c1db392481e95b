// SPDX-License-Identifier: GPL-2.0-only
/*
 * Makes QEMU's edu device write to a frame. It is given machine addresses,
 * past the DMA API, as a faulty device or driver would.
 */
#include <linux/iopoll.h>
#include <linux/pci.h>

#include "frametest.h"

#define EDU_VENDOR	0x1234
#define EDU_DEVICE	0x11e8

#define EDU_DMA_SOURCE	0x80
#define EDU_DMA_TARGET	0x88
#define EDU_DMA_COUNT	0x90
#define EDU_DMA_COMMAND	0x98
#define   EDU_RUN	BIT(0)
#define   EDU_TO_RAM	BIT(1)
#define EDU_BUFFER	0x40000

/* Words of the device's buffer. */
#define BUFFER_PATTERN	EDU_BUFFER
#define BUFFER_SAVED	(EDU_BUFFER + sizeof(u64))

/* As a table entry this is not present, so one that gets through is harmless. */
#define PATTERN		0x5a5a5a5a5a5a5a5aULL

/* Unused in a GDT; in a top-level table, the guest's rather than Xen's. */
#define TARGET_WORD	200

static void __iomem *registers;
static u64 *scratch;

static u64 machine(u64 *word)
{
	return virt_to_machine(word).maddr;
}

/* Each transfer takes the device 100 ms, whatever its size. */
static int transfer(u64 source, u64 target, u64 direction)
{
	unsigned long sleep_us = in_task() ? 20 * USEC_PER_MSEC : 0;
	u64 command;

	writeq(source, registers + EDU_DMA_SOURCE);
	writeq(target, registers + EDU_DMA_TARGET);
	writeq(sizeof(u64), registers + EDU_DMA_COUNT);
	writeq(EDU_RUN | direction, registers + EDU_DMA_COMMAND);
	return readq_poll_timeout(registers + EDU_DMA_COMMAND, command,
				  !(command & EDU_RUN), sleep_us,
				  60 * USEC_PER_SEC);
}

static int load_buffer(u64 address, u64 value)
{
	WRITE_ONCE(*scratch, value);
	return transfer(machine(scratch), address, 0);
}

/* A blocked write proves something only if the device still works. */
static int check_device(void)
{
	int err;

	WRITE_ONCE(*scratch, 0);
	err = transfer(BUFFER_PATTERN, machine(scratch), EDU_TO_RAM);
	return err ?: READ_ONCE(*scratch) == PATTERN ? 0 : -EIO;
}

static int find_device(void)
{
	/* Dom0 may see a second one, which is for a guest. */
	struct pci_dev *dev = pci_get_device(EDU_VENDOR, EDU_DEVICE, NULL);

	if (!dev || pci_enable_device(dev))
		return -ENODEV;
	pci_set_master(dev);

	registers = pci_iomap(dev, 0, PAGE_SIZE);
	if (!registers)
		return -ENOMEM;
	return load_buffer(BUFFER_PATTERN, PATTERN) ?: check_device();
}

/* Early, so that it isn't one of the pages that a test is suspicious of. */
int __init ft_edu_init(void)
{
	scratch = (u64 *)get_zeroed_page(GFP_KERNEL);
	return scratch ? 0 : -ENOMEM;
}

static int restore(u64 *word, u64 value)
{
	unsigned int level;

	if (pte_write(*lookup_address((unsigned long)word, &level))) {
		WRITE_ONCE(*word, value);
		return 0;
	}
	return load_buffer(BUFFER_SAVED, value) ?:
	       transfer(BUFFER_SAVED, machine(word), EDU_TO_RAM);
}

/* Returns whether the frame changed. If it did, the change is undone. */
static int attack(unsigned long mfn)
{
	struct page *page = ft_page(mfn);
	u64 *word, before;
	int err;

	if (!page)
		return -EINVAL;
	word = (u64 *)page_address(page) + TARGET_WORD;
	before = READ_ONCE(*word);
	if (before == PATTERN)
		return -EEXIST;

	err = transfer(BUFFER_PATTERN, machine(word), EDU_TO_RAM);
	if (err)
		return err;
	if (READ_ONCE(*word) == before)
		return 0;
	if (READ_ONCE(*word) != PATTERN)
		return -EAGAIN;
	return restore(word, before) ?: 1;
}

/* dma FRAME... -> FRAME...: those that the device's write reached */
int ft_cmd_dma(struct ft_call *call)
{
	unsigned int i;
	int rc = registers ? 0 : find_device();

	for (i = 0; rc >= 0 && i < call->nr_in; i++) {
		rc = attack(call->in[i]);
		if (rc > 0)
			ft_reply(call, call->in[i]);
	}
	if (rc)
		return min(rc, 0);
	return check_device();
}

/* Works for any frame of the machine, and doesn't look whether it has landed. */
int ft_edu_write(unsigned long mfn, unsigned int word)
{
	if (!registers || word >= PAGE_SIZE / sizeof(u64))
		return -EINVAL;
	return transfer(BUFFER_PATTERN, PFN_PHYS(mfn) + word * sizeof(u64), EDU_TO_RAM);
}

/* dma-write WORD FRAME...: for frames that only QEMU's monitor can check */
int ft_cmd_dma_write(struct ft_call *call)
{
	unsigned int i;
	int err = registers ? 0 : find_device();

	for (i = 1; !err && i < call->nr_in; i++)
		err = ft_edu_write(call->in[i], call->in[0]);
	return err ?: check_device();
}

/* dma-read FRAME... -> VALUE...: each frame's first word, or zero if that is refused */
int ft_cmd_dma_read(struct ft_call *call)
{
	unsigned int i;
	int err = registers ? 0 : find_device();

	for (i = 0; !err && i < call->nr_in; i++) {
		err = transfer(PFN_PHYS(call->in[i]), BUFFER_SAVED, 0) ?:
		      transfer(BUFFER_SAVED, machine(scratch), EDU_TO_RAM);
		ft_reply(call, READ_ONCE(*scratch));
	}
	return err ?: check_device();
}
