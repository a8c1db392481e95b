/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The guest steers the counting plugin with "nopl MARKER(%rax)", which costs
 * one instruction and does nothing where the plugin is absent.
 */
#ifndef PIBOOSTER_MARKERS_H
#define PIBOOSTER_MARKERS_H

#define MARKER_OPCODE	"\x0f\x1f\x80"

#define MARKER_RESUME	0x50424d01	/* start counting */
#define MARKER_PAUSE	0x50424d02	/* stop counting */
#define MARKER_DUMP	0x50424d03	/* write the counts out and zero them */
/* In the lab's Xen: the coming entry into the guest is followed by an exit for QEMU's sake. */
#define MARKER_FALSE_EXIT	0x50424d04

#endif
