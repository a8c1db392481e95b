/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Mark, unmark and promotion of one frame, by two CPUs of a hostile guest,
 * while a device keeps using the frame through an IOTLB.
 *
 * The claim: a validated page table has no IOMMU mapping and no IOTLB entry.
 *
 * The frames of a batch share only the flush, so one frame stands for all.
 * Each of these macros puts one mistake into the model:
 *
 *   DROP_REF_BEFORE_FLUSH  mark lets go of its type reference too early
 *   NO_FLUSH               mark unmaps and never flushes
 *   NO_ROLLBACK            mark leaves the frame unmapped after a failed flush
 */

mtype = { WRITABLE, TABLE };

/* struct page_info */
mtype type = WRITABLE;
byte type_refs = 0;
bool validated = true;
bool marked = false;

/* The IOMMU */
bool mapped = true;
bool in_iotlb = false;

/* Removing an absent entry asks for no flush. The whole saving rests on that. */
inline unmap() {
	atomic { need_flush = mapped; mapped = false }
}

inline flush() {
	if
	:: need_flush -> in_iotlb = false; need_flush = false
	:: else
	fi
}

/* _get_page_type(). Sets `held`. */
inline get_type(wanted) {
	atomic {
		/* The cmpxchg. It spins while another CPU validates this type. */
		if
		:: type_refs == 0 ->
			changing = (type != wanted);
			validated = !changing;
			type = wanted;
			type_refs = 1;
			held = true
		:: type_refs > 0 && type == wanted && validated ->
			type_refs++;
			held = true
		:: type_refs > 0 && type != wanted ->
			held = false
		fi
	}
	if
	:: changing && wanted == TABLE ->
		unmap();	/* whether or not the frame is marked */
		flush()
	:: changing && wanted == WRITABLE && !marked -> mapped = true
	:: else
	fi;
	if
	:: changing -> atomic { validated = true; changing = false }
	:: else
	fi
}

inline put_type() {
	atomic { type_refs = type_refs - held; held = false }
}

/* The flush failed, and the IOTLB keeps its entry. */
inline roll_back() {
	need_flush = false;
#ifndef NO_ROLLBACK
	if
	:: mapped = true; marked = false	/* a later promotion will flush */
	:: held = false		/* the map failed too: keep the reference for good */
	fi
#endif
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
	:: flush()
	:: need_flush && type_refs <= 2 -> roll_back()	/* bounded: it may leak */
	fi
}

inline unmark() {
	mapped = true;
	marked = false
}

active [2] proctype cpu()
{
	bool held, changing, need_flush;

	do
	:: get_type(WRITABLE);
	   if
	   :: held -> mark()
	   :: held -> unmark()
	   :: skip		/* a writable mapping, made and removed */
	   fi;
	   put_type()
	:: get_type(TABLE);	/* pin and unpin */
	   put_type()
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
	od
}
