/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Batched maps and unmaps of one granted frame, by two CPUs of a back end whose
 * device keeps using the frame through an IOTLB. The granter takes the frame
 * back as soon as its pins allow. Any flush may fail.
 *
 * The claims: the device can't reach a frame that the granter has reused, or
 * write one that it has made a page table; and the IOTLB never denies what a
 * map has reported as done.
 *
 * The operations of a batch share only the flush, so one frame stands for all.
 * Each of these macros puts one mistake into the model:
 *
 *   DROP_PIN_BEFORE_FLUSH   an unmap lets go of its pin too early
 *   NO_FLUSH                an unmap never flushes
 *   DROP_PIN_AFTER_FAILURE  an unmap lets go although its flush has failed
 *   KEEP_FAILED_MAP         a map whose flush fails leaves its entry behind
 *   IGNORE_STALE_READ_ONLY  a writable map overlooks another CPU's pending
 *                           flush of a read-only entry
 *   TRUST_PENDING_FLUSH     a map that finds its entry in place doesn't flush
 */

#define MAX_FAILED_FLUSHES 2

/* Rights, in rising order. In the IOTLB, NONE is a cached refusal. */
#define NONE  0
#define READ  1
#define WRITE 2
#define EMPTY 3

mtype = { LENT, TABLE, REUSED };

/* The granter, and the pins and references that hold it back, by rights */
mtype use = LENT;
byte pins[3];

/* The back end's struct grant_table and struct domain_iommu */
byte mappings[3];
byte stale_readonly = 0;
byte flush_owed = 0;
byte flush_paid = 0;

/* The IOMMU */
bool caching_mode;
byte entry = NONE;
byte iotlb = EMPTY;

/* The maps that have been reported as done and are in use, by rights */
byte promised[3];

#define strongest (mappings[WRITE] > 0 -> WRITE : (mappings[READ] > 0 -> READ : NONE))

/* set_dma_rights(). The grant table's lock makes its callers' steps atomic. */
inline set_rights() {
	if
	:: entry != strongest ->
		modified = modified || entry != NONE;
		added = added || strongest != NONE;
		counted = (entry == READ);
		stale_readonly = stale_readonly + counted;
		entry = strongest;
		changed = true
	:: else
	fi
}

/* gnttab_flush_iotlb(). Sets `failed` if it fails. */
inline flush() {
	owed = flush_owed;
	if
	:: modified || owed != flush_paid || (added && caching_mode) ->
		if
		:: iotlb = EMPTY; flush_paid = owed
		:: atomic { flush_owed < MAX_FAILED_FLUSHES -> flush_owed++; failed = true }
		fi
	:: else
	fi;
	atomic {
		stale_readonly = stale_readonly - counted;
		counted = false; added = false; modified = false; changed = false; owed = 0
	}
}

inline map() {
	atomic {
		mappings[rights]++;
#ifndef TRUST_PENDING_FLUSH
		added = true;
#endif
#ifndef IGNORE_STALE_READ_ONLY
		modified = (rights == WRITE && stale_readonly > 0);
#endif
		set_rights()
	}
	flush()
}

/* An unmap that changes no entry needs no flush, and can't fail. */
inline unmap() {
	atomic { failed = false; mappings[rights]--; set_rights() }
#ifdef DROP_PIN_BEFORE_FLUSH
	atomic { pins[rights]--; rights = NONE }
#endif
#ifdef NO_FLUSH
	modified = false;
#endif
	if
	:: changed -> flush()
	:: else
	fi;
#ifdef DROP_PIN_AFTER_FAILURE
	failed = false;
#endif
	atomic {
		if
		:: rights != NONE && !failed -> pins[rights]--
		:: else		/* kept for good */
		fi;
		failed = false; rights = NONE
	}
}

proctype cpu()
{
	bool added, modified, changed, counted, failed;
	byte rights, owed;

end:	do
	:: atomic {
		if
		:: use != REUSED -> rights = READ
		:: use == LENT -> rights = WRITE
		fi;
		pins[rights]++
	   }
	   map();
	   if
	   :: !failed -> promised[rights]++; promised[rights]--; unmap()
#ifdef KEEP_FAILED_MAP
	   :: failed -> atomic { mappings[rights]--; pins[rights]--; failed = false }
#else
	   :: failed -> unmap()		/* undo_maps() */
#endif
	   fi
	od
}

active proctype granter()
{
	do
	:: atomic { pins[WRITE] == 0 -> use = TABLE }
	:: atomic { pins[WRITE] == 0 && pins[READ] == 0 -> use = REUSED }
	:: use = LENT
	od
}

/* It may lose its IOTLB entry and fetch the present one at any time, or never. */
proctype device()
{
end:	do
	:: atomic { entry != NONE || caching_mode -> iotlb = entry }
	od
}

#define reach (iotlb != EMPTY && iotlb > entry -> iotlb : entry)
#define least (iotlb != EMPTY && iotlb < entry -> iotlb : entry)

proctype monitor()
{
	bool exposed, denied;

	do
	:: atomic {
		exposed = (use == REUSED && reach != NONE) || (use == TABLE && reach == WRITE);
		assert(!exposed);
		denied = (promised[READ] > 0 && least < READ) || (promised[WRITE] > 0 && least < WRITE);
		assert(!denied)
	   }
	od
}

init
{
	atomic {
		if
		:: caching_mode = true
		:: caching_mode = false
		fi;
		run cpu(); run cpu(); run device(); run monitor()
	}
}
