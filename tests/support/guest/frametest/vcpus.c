// SPDX-License-Identifier: GPL-2.0-only
/* Runs a function on two vCPUs at once. */
#include <linux/completion.h>
#include <linux/kthread.h>

#include "frametest.h"

static DECLARE_COMPLETION(finished);
static void (*job)(unsigned int cpu, void *data);
static atomic_t running;

static int run(void *data)
{
	atomic_inc(&running);
	while (atomic_read(&running) < FT_NR_VCPUS)
		cond_resched();

	job(smp_processor_id(), data);
	complete(&finished);
	return 0;
}

int ft_on_two_vcpus(void (*function)(unsigned int cpu, void *data), void *data)
{
	struct task_struct *tasks[FT_NR_VCPUS];
	unsigned int cpu;

	if (!cpu_online(0) || !cpu_online(1))
		return -EINVAL;

	job = function;
	atomic_set(&running, 0);
	for (cpu = 0; cpu < FT_NR_VCPUS; cpu++) {
		tasks[cpu] = kthread_create(run, data, "frametest/%u", cpu);
		if (IS_ERR(tasks[cpu])) {
			while (cpu--)
				kthread_stop(tasks[cpu]);
			return -ENOMEM;
		}
		kthread_bind(tasks[cpu], cpu);
	}

	for (cpu = 0; cpu < FT_NR_VCPUS; cpu++)
		wake_up_process(tasks[cpu]);
	for (cpu = 0; cpu < FT_NR_VCPUS; cpu++)
		wait_for_completion(&finished);
	return 0;
}
