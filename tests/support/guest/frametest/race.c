// SPDX-License-Identifier: GPL-2.0-only
/*
 * Two vCPUs do random things to a few frames. The seed fixes what each one
 * tries; how the two interleave is up to the machine.
 *
 * Mark and unmark take no lock, so they race with everything, and their lists
 * may name frames that have just left the domain. The other steps lock their
 * frame against each other, only so that we know what to undo at the end.
 */
#include <linux/mutex.h>
#include <linux/prandom.h>
#include <xen/grant_table.h>

#include "frametest.h"

#define MAX_SLOTS	16
#define MAX_LIST	150	/* more than two of Xen's chunks */

/* The order of the reply; tests/support/frametest.py has the same. */
enum step { MARK, UNMARK, PIN, UNPIN, MAP, GRANT, EXCHANGE, BALLOON, NR_STEPS };
enum outcome { ACCEPTED, REFUSED, WRONG, NR_OUTCOMES, SKIPPED };

static struct slot {
	struct mutex lock;	/* protects all below */
	struct page *page;
	bool pinned, mapped, granted, grant_writable;
	u32 ref, handle;
} slots[MAX_SLOTS];

static struct racer {
	struct rnd_state random;
	u64 list[MAX_LIST];
	unsigned long count[NR_STEPS][NR_OUTCOMES];
} racers[FT_NR_VCPUS];

static unsigned int nr_slots;
static unsigned long nr_steps;
static domid_t own_domid;

static enum outcome wrong(const char *what, int rc)
{
	pr_info_ratelimited("frametest: %s gave %d\n", what, rc);
	return WRONG;
}

static enum outcome step_batch(struct racer *racer, unsigned int cmd, u32 dice)
{
	struct ft_batch batch = {
		.frames = (unsigned long)racer->list,
		.nr = 1 + (dice >> 2) % (dice & 3 ? 3 : MAX_LIST),
	};
	unsigned int i, first = dice >> 16, spread = 1 + (dice >> 12) % 3;
	int rc;

	for (i = 0; i < batch.nr; i++)
		racer->list[i] = ft_mfn(slots[(first + i % spread) % nr_slots].page);

	rc = ft_mmuext(cmd, (unsigned long)&batch, DOMID_SELF);
	if (!rc && batch.done == batch.nr)
		return ACCEPTED;
	if ((rc == -EBUSY || rc == -EINVAL) && batch.done < batch.nr)
		return REFUSED;
	return wrong(cmd == FT_SEMIWR_MARK ? "mark" : "unmark", rc);
}

static enum outcome step_pin(struct slot *slot, u32 dice)
{
	unsigned long mfn = ft_mfn(slot->page);

	if (slot->pinned)
		return SKIPPED;

	/* A former top-level table keeps Xen's entries, and fails validation. */
	if (dice & 4)
		ft_mmuext(MMUEXT_CLEAR_PAGE, mfn, DOMID_SELF);
	if (ft_pin(mfn, 1 + (dice & 3)))
		return REFUSED;

	slot->pinned = true;
	if (slot->mapped || (slot->granted && slot->grant_writable))
		return wrong("pinning a writable frame", 0);
	return ACCEPTED;
}

static enum outcome step_unpin(struct slot *slot)
{
	int rc;

	if (!slot->pinned)
		return SKIPPED;
	slot->pinned = false;
	rc = ft_unpin(ft_mfn(slot->page));
	return rc ? wrong("unpin", rc) : ACCEPTED;
}

/* A table must be refused, and anything else accepted. */
static enum outcome judge_access(const char *what, bool forbidden, int rc)
{
	if (forbidden != !!rc)
		return wrong(what, rc);
	return rc ? REFUSED : ACCEPTED;
}

static enum outcome step_map(struct slot *slot)
{
	int rc = ft_map(slot->page, slot->mapped ? FT_UNMAPPED : FT_WRITABLE);

	if (!rc)
		slot->mapped = !slot->mapped;
	return judge_access("a writable mapping", slot->pinned, rc);
}

/* A grant to ourselves takes the same references as another domain's would. */
static enum outcome step_grant(struct slot *slot, u32 dice)
{
	unsigned long mfn = ft_mfn(slot->page);
	int rc;

	if (slot->granted) {
		slot->granted = false;
		rc = ft_unmap_grant(slot->handle, mfn);
		gnttab_end_foreign_access_ref(slot->ref);
		return judge_access("unmapping a grant", false, rc);
	}

	slot->grant_writable = dice & 1;
	gnttab_grant_foreign_access_ref(slot->ref, own_domid, mfn, 0);
	rc = ft_map_grant(own_domid, slot->ref, !slot->grant_writable,
			  &slot->handle);
	slot->granted = !rc;
	if (rc)
		gnttab_end_foreign_access_ref(slot->ref);
	return judge_access("mapping a grant",
			    slot->pinned && slot->grant_writable, rc);
}

static bool in_use(const struct slot *slot)
{
	return slot->pinned || slot->mapped || slot->granted;
}

static enum outcome step_exchange(struct slot *slot)
{
	if (ft_exchange(slot->page, 0))
		return REFUSED;
	return in_use(slot) ? wrong("exchanging a frame in use", 0) : ACCEPTED;
}

static enum outcome step_balloon(struct slot *slot)
{
	int rc;

	if (in_use(slot))
		return SKIPPED;
	rc = ft_balloon(slot->page);
	return rc ? wrong("ballooning", rc) : ACCEPTED;
}

static enum outcome step_locked(enum step step, struct slot *slot, u32 dice)
{
	guard(mutex)(&slot->lock);

	/* Undo more than we do, or hardly a frame would be free to change. */
	switch (step) {
	case PIN:
		return step_pin(slot, dice);
	case UNPIN:
		return step_unpin(slot);
	case MAP:
		return slot->mapped || dice & 8 ? step_map(slot) : SKIPPED;
	case GRANT:
		return slot->granted || dice & 8 ? step_grant(slot, dice) : SKIPPED;
	case EXCHANGE:
		return step_exchange(slot);
	default:
		return step_balloon(slot);
	}
}

static void race(unsigned int cpu, void *seed)
{
	struct racer *racer = &racers[cpu];
	unsigned long i;

	memset(racer, 0, sizeof(*racer));
	prandom_seed_state(&racer->random, *(unsigned long *)seed * FT_NR_VCPUS + cpu);

	for (i = 0; i < nr_steps; i++) {
		enum step step = prandom_u32_state(&racer->random) % NR_STEPS;
		u32 dice = prandom_u32_state(&racer->random);
		enum outcome outcome;

		if (step == MARK)
			outcome = step_batch(racer, FT_SEMIWR_MARK, dice);
		else if (step == UNMARK)
			outcome = step_batch(racer, FT_SEMIWR_UNMARK, dice);
		else
			outcome = step_locked(step, &slots[(dice >> 16) % nr_slots], dice);

		if (outcome != SKIPPED)
			racer->count[step][outcome]++;
		cond_resched();
	}
}

static int set_up(struct slot *slot, unsigned long mfn)
{
	grant_ref_t head;

	*slot = (struct slot){ .page = ft_held(mfn) };
	mutex_init(&slot->lock);
	if (!slot->page || ft_map(slot->page, FT_UNMAPPED))
		return -EINVAL;
	if (gnttab_alloc_grant_references(1, &head))
		return -ENOSPC;
	slot->ref = gnttab_claim_grant_reference(&head);
	return 0;
}

/* Leaves the frame empty and read-only, and marked or not as the race left it. */
static int settle(struct slot *slot)
{
	if (step_unpin(slot) == WRONG ||
	    (slot->granted && step_grant(slot, 0) == WRONG))
		return -EIO;
	gnttab_free_grant_reference(slot->ref);

	return ft_mmuext(MMUEXT_CLEAR_PAGE, ft_mfn(slot->page), DOMID_SELF) ?:
	       ft_map(slot->page, FT_READ_ONLY);
}

/*
 * race SEED STEPS OWN_DOMID FRAME...
 *	-> ACCEPTED REFUSED WRONG for each kind of step, then the frames now held
 */
int ft_cmd_race(struct ft_call *call)
{
	unsigned int i, j;
	int err = 0;

	nr_steps = call->in[1];
	own_domid = call->in[2];
	nr_slots = call->nr_in - 3;
	if (nr_slots > MAX_SLOTS)
		return -EINVAL;

	for (i = 0; !err && i < nr_slots; i++)
		err = set_up(&slots[i], call->in[3 + i]);
	err = err ?: ft_on_two_vcpus(race, &call->in[0]);
	for (i = 0; !err && i < nr_slots; i++)
		err = settle(&slots[i]);
	if (err)
		return err;

	for (i = 0; i < NR_STEPS; i++)
		for (j = 0; j < NR_OUTCOMES; j++)
			ft_reply(call, racers[0].count[i][j] + racers[1].count[i][j]);
	for (i = 0; i < nr_slots; i++)
		ft_reply(call, ft_mfn(slots[i].page));
	return 0;
}
