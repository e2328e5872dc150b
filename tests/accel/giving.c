/* A model runs on, and stays right, while another program takes VRAM and gives it up. */
#include <stdio.h>
#include <unistd.h>

#include "common/rival.h"
#include "step.h"

#define BITE (16 * MiB)

static size_t in_ram(const struct model *model)
{
	return gpu_bytes_in_ram(model->buffer->base, model->buffer->size);
}

/* Arguments: the kind of model, and the VRAM that it may have. */
static void rival_comes_and_goes(void)
{
	size_t free_before, ram_before;
	struct model *model;
	struct step *step;
	CUgraphExec graph;

	rival_start();
	gpu_open(0);
	rival_leave_free(case_number(1) + RIVAL_HEADROOM);
	model = model_start(0);
	step = step_new(model, (struct step_shape){ .ids = 4 });
	graph = step_capture(step);
	step_run(step, graph, 2);
	free_before = rival_sees_free();
	ram_before = in_ram(model);

	rival_take(BITE);
	UNTIL(rival_sees_free() >= RIVAL_HEADROOM, step_run(step, graph, 1));
	/* The cache goes first, and it is only copies. */
	CHECK_EQ(in_ram(model) == ram_before, model->moe);

	rival_take(BITE);
	UNTIL(rival_sees_free() >= RIVAL_HEADROOM);
	step_run(step, graph, 1);
	step_run(step, NULL, 1);

	rival_go_away();
	UNTIL(rival_sees_free() <= free_before + BITE / 2, step_run(step, graph, 1),
	      usleep(200000));
	step_run(step, graph, 2);
	step_free(step);
	model_free(model);
}

/* For tests that look at it from outside. Each line of input is answered after two steps. */
static void hold(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, (struct step_shape){ .ids = 4, .among = 2 });
	CUgraphExec graph = NULL;
	char line[16];

	while (fgets(line, sizeof(line), stdin)) {
		if (!graph)
			graph = step_capture(step);
		step_run(step, graph, 2);
		puts("0");
		CHECK(!fflush(stdout));
	}
	step_free(step);
	model_free(model);
}

static const struct test_case cases[] = { CASE(rival_comes_and_goes), CASE(hold) };

TEST_MAIN(cases)
