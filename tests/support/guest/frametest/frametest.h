/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef FRAMETEST_H
#define FRAMETEST_H

#include <linux/hrtimer.h>
#include <linux/mm.h>
#include <linux/types.h>
#include <linux/version.h>
#include <xen/page.h>

#if LINUX_VERSION_MAJOR < 7
#define hrtimer_setup(timer, fn, clock, mode) \
	({ hrtimer_init(timer, clock, mode); (timer)->function = (fn); })
#define hrtimer_setup_on_stack(timer, fn, clock, mode) \
	({ hrtimer_init_on_stack(timer, clock, mode); (timer)->function = (fn); })
#endif

#define FT_MAX_WORDS 256
#define FT_NR_VCPUS 2

/* One command's numbers, in and out. A frame is always named by its MFN. */
struct ft_call {
	unsigned long in[FT_MAX_WORDS];
	long out[FT_MAX_WORDS];
	unsigned int nr_in, nr_out;
};

static inline void ft_reply(struct ft_call *call, long value)
{
	if (!WARN_ON(call->nr_out == FT_MAX_WORDS))
		call->out[call->nr_out++] = value;
}

/* The page of one of this domain's frames, or NULL. */
static inline struct page *ft_page(unsigned long mfn)
{
	unsigned long pfn = bfn_to_local_pfn(mfn);

	return pfn_valid(pfn) ? pfn_to_page(pfn) : NULL;
}

static inline unsigned long ft_mfn(struct page *page)
{
	return pfn_to_mfn(page_to_pfn(page));
}

/*
 * Xen's interface, written out from its documentation rather than taken from
 * the patched kernel, so that a change to the ABI fails the tests.
 */
#define FT_SEMIWR_QUERY		0x50420000
#define FT_SEMIWR_MARK		0x50420001
#define FT_SEMIWR_UNMARK	0x50420002
#define FT_SEMIWR_MAX_FRAMES	65536

struct ft_query {
	u32 version;
	u32 max_frames;
};

struct ft_batch {
	u64 frames;
	u32 nr;
	u32 done;
};

/* frames.c: what a PV guest can do to one frame. Each returns Xen's answer. */
enum ft_access { FT_UNMAPPED, FT_READ_ONLY, FT_WRITABLE };

int ft_mmuext(unsigned int cmd, unsigned long arg, domid_t domid);
int ft_map(struct page *page, enum ft_access access);
int ft_pin(unsigned long mfn, unsigned int level);
int ft_unpin(unsigned long mfn);
int ft_exchange(struct page *page, unsigned int address_bits);
void ft_set_frame(struct page *page, unsigned long mfn);
int ft_populate(struct page *page);
int ft_balloon(struct page *page);
int ft_map_grant(domid_t granter, u32 ref, bool read_only, u32 *handle);
int ft_unmap_grant(u32 handle, unsigned long mfn);

/* The commands. An error means a broken test; what Xen said is in the reply. */
int ft_cmd_alloc(struct ft_call *call);		/* pool.c */
int ft_cmd_release(struct ft_call *call);
int ft_cmd_map(struct ft_call *call);
int ft_cmd_pin(struct ft_call *call);
int ft_cmd_unpin(struct ft_call *call);
int ft_cmd_poke(struct ft_call *call);
int ft_cmd_exchange(struct ft_call *call);
int ft_cmd_balloon(struct ft_call *call);
int ft_cmd_grant(struct ft_call *call);
int ft_cmd_end_grant(struct ft_call *call);
int ft_cmd_map_grant(struct ft_call *call);
int ft_cmd_unmap_grant(struct ft_call *call);
int ft_cmd_query(struct ft_call *call);		/* semiwr.c */
int ft_cmd_batch(struct ft_call *call);
int ft_cmd_preempted(struct ft_call *call);
int ft_cmd_system(struct ft_call *call);	/* cache.c */
int ft_cmd_tables(struct ft_call *call);
int ft_cmd_marked(struct ft_call *call);
int ft_cmd_cached(struct ft_call *call);
int ft_cmd_claim(struct ft_call *call);
int ft_cmd_bait(struct ft_call *call);
int ft_cmd_drop_bait(struct ft_call *call);
int ft_cmd_dma(struct ft_call *call);		/* edu.c */
int ft_cmd_dma_write(struct ft_call *call);
int ft_cmd_dma_read(struct ft_call *call);
int ft_cmd_race(struct ft_call *call);		/* race.c */
int ft_cmd_grants(struct ft_call *call);	/* grants.c */
int ft_cmd_end_grants(struct ft_call *call);
int ft_cmd_map_grants(struct ft_call *call);
int ft_cmd_unmap_grants(struct ft_call *call);
int ft_cmd_unmap_halves(struct ft_call *call);
int ft_cmd_churn(struct ft_call *call);
int ft_cmd_churn_apart(struct ft_call *call);
int ft_cmd_overdraw(struct ft_call *call);	/* growth.c */
int ft_cmd_accept_transfer(struct ft_call *call);
int ft_cmd_transfer(struct ft_call *call);
int ft_cmd_balloon_out(struct ft_call *call);	/* leaving.c */
int ft_cmd_balloon_in(struct ft_call *call);
int ft_cmd_exchange_all(struct ft_call *call);
int ft_cmd_in_pause(struct ft_call *call);	/* pause.c */

int ft_edu_init(void);
int ft_edu_write(unsigned long mfn, unsigned int word);
void ft_watch_for_pause(unsigned int number, unsigned int entries);
unsigned long ft_paused_at(void);
int ft_on_two_vcpus(void (*function)(unsigned int cpu, void *data), void *data);
void ft_hold(struct page *page);
struct page *ft_held(unsigned long mfn);
int ft_reset(struct page *page);

#endif
