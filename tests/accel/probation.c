/* Kernels that do what the graph does not tell. Every result must still be the host's. */
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "common/gpu.h"
#include "step.h"

static void run(struct step_shape shape)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, shape);
	CUgraphExec graph = strcmp(case_arg(1), "graph") ? NULL : step_capture(step);

	step_run(step, graph, 3);
	if (graph)
		CU(cuGraphExecDestroy(graph));
	step_free(step);
	model_free(model);
}

static void honest(void)
{
	run((struct step_shape){ .ids = 4 });
}

static void scans(void)
{
	run((struct step_shape){ .quirk = QUIRK_SCANS, .ids = 4 });
}

/* The first expert is never in use, so no trial can pass by luck. */
static void peeks(void)
{
	run((struct step_shape){ .quirk = QUIRK_PEEKS, .ids = 4, .from = 1 });
}

static void peeks_in_a_prompt(void)
{
	run((struct step_shape){ .quirk = QUIRK_PEEKS, .batch = true, .from = 1 });
}

static void litters(void)
{
	run((struct step_shape){ .quirk = QUIRK_LITTERS, .batch = true });
}

static void uses_the_address(void)
{
	run((struct step_shape){ .quirk = QUIRK_ADDRESS, .ids = 4 });
}

static void prompt_captured_at_once(void)
{
	run((struct step_shape){ .batch = true, .at_once = true });
}

static atomic_bool go;

static void wait_for_host(void *unused)
{
	(void)unused;
	while (!go)
		usleep(1000);
}

/* The step is launched behind work that waits for the host. Its kernels are tried in the next. */
static void behind_a_wait(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, (struct step_shape){ .ids = 4 });
	struct step *prompt = step_new(model, (struct step_shape){ .batch = true });

	step_run(prompt, NULL, 2);
	step_choose(step);
	CU(cuLaunchHostFunc(step->stream, wait_for_host, NULL));
	step_launch(step);
	go = true;
	step_check(step);
	step_run(step, NULL, 1);
	step_free(prompt);
	step_free(step);
	model_free(model);
}

static const struct test_case cases[] = {
	CASE(honest),
	CASE(behind_a_wait),
	CASE(litters),
	CASE(scans),
	CASE(peeks),
	CASE(peeks_in_a_prompt),
	CASE(uses_the_address),
	CASE(prompt_captured_at_once),
};

TEST_MAIN(cases)
