/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Mark, unmark and promotion of one frame, by two CPUs of a hostile guest,
 * while a device keeps using the frame through an IOTLB. Any map, unmap or
 * flush may fail.
 *
 * The claims: a validated page table has no IOMMU mapping and no IOTLB entry,
 * and no failure leaves a reference behind.
 *
 * The frames of a batch share only the flush, so one frame stands for all.
 * Each of these macros puts one mistake into the model:
 *
 *   DROP_REF_BEFORE_FLUSH  mark lets go of its type reference too early
 *   NO_FLUSH               mark unmaps and never flushes
 *   FORGET_FAILED_FLUSH    a flush that fails isn't owed
 *   PAID_BEFORE_FLUSH      an owed flush counts as made when it begins
 *   KEEP_NEW_TYPE          a failed change of type leaves the new type
 */

#define MAX_FAILED_FLUSHES 2

mtype = { WRITABLE, TABLE };

/* struct page_info */
mtype type = WRITABLE;
byte type_refs = 0;
bool validated = true;
bool marked = false;

/* struct domain_iommu */
byte flush_owed = 0;
byte flush_paid = 0;

/* The IOMMU */
bool mapped = true;
bool in_iotlb = false;

/* The CPUs that are in a hypercall, or have a mapping or a pin. */
byte users = 0;

/* These three set `failed` if they fail. */
inline map() {
	if
	:: mapped = true
	:: failed = true
	fi
}

/* Removing an absent entry asks for no flush. The whole saving rests on that. */
inline unmap() {
	if
	:: atomic { need_flush = mapped; mapped = false }
	:: failed = true
	fi
}

/* iommu_iotlb_flush() */
inline flush() {
	owed = flush_owed;
	if
	:: need_flush || owed != flush_paid ->
#ifdef PAID_BEFORE_FLUSH
		flush_paid = owed;
#endif
		if
		:: in_iotlb = false; flush_paid = owed
		:: atomic {
			flush_owed < MAX_FAILED_FLUSHES ->
#ifndef FORGET_FAILED_FLUSH
			flush_owed++;
#endif
			failed = true
		   }
		fi
	:: else
	fi;
	atomic { need_flush = false; owed = 0 }
}

/* _get_page_type(). Sets `held`. */
inline get_type(wanted) {
	atomic {
		/* The cmpxchg. It spins while another CPU validates this type. */
		if
		:: type_refs == 0 ->
			was_writable = (type == WRITABLE);
			validating = (type != wanted || !validated);
			validated = !validating;
			type = wanted;
			type_refs = 1;
			held = true
		:: type_refs > 0 && type == wanted && validated ->
			type_refs++;
			held = true
		:: type_refs > 0 && type != wanted ->
			held = false
		fi;
		users++
	}
	if
	:: validating && wanted == TABLE && was_writable ->
		unmap();	/* whether or not the frame is marked */
		if
		:: !failed -> flush()
		:: else
		fi
	:: validating && wanted == WRITABLE && !marked -> map(); flush()
	:: else
	fi;
	atomic {
		if
		:: failed ->
#ifndef KEEP_NEW_TYPE
			type = WRITABLE;
#endif
			type_refs = 0;
			held = false
		:: validating && !failed -> validated = true
		:: else
		fi;
		validating = false;
		was_writable = false;
		failed = false
	}
}

inline put_type() {
	atomic { type_refs = type_refs - held; held = false }
}

inline leave() {
	atomic { put_type(); failed = false; users-- }
}

inline mark() {
	marked = true;
	unmap();
#ifdef DROP_REF_BEFORE_FLUSH
	put_type();
#endif
#ifdef NO_FLUSH
	need_flush = false;
#endif
	if
	:: !failed -> flush()
	:: else
	fi;
	if
	:: failed ->	/* undo it, as far as possible */
		if
		:: mapped = true; marked = false
		:: skip
		fi;
		flush()
	:: else
	fi
}

inline unmark() {
	map();
	if
	:: !failed -> marked = false
	:: else
	fi;
	flush()
}

active [2] proctype cpu()
{
	bool held, validating, was_writable, need_flush, failed;
	byte owed;

	do
	:: get_type(WRITABLE);
	   if
	   :: held -> mark()
	   :: held -> unmark()
	   :: skip		/* a writable mapping, made and removed */
	   fi;
	   leave()
	:: get_type(TABLE);	/* pin and unpin */
	   leave()
	od
}

/* A third CPU, whose flushes for other frames reach this one only if one is owed. */
active proctype neighbour()
{
	bool need_flush, failed;
	byte owed;

	do
	:: flush(); failed = false
	od
}

/* An entry stays in the IOTLB until it is flushed: evictions only help. */
active proctype device()
{
end:	do
	:: atomic { mapped -> in_iotlb = true }
	od
}

#define is_table (type == TABLE && validated)

active proctype monitor()
{
end:	do
	:: atomic { is_table -> assert(!mapped); assert(!in_iotlb) }
	:: atomic { users == 0 -> assert(type_refs == 0) }
	od
}
