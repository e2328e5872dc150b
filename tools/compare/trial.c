#include "trial.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../engine/child.h"
#include "../engine/http.h"
#include "../plan/json.h"
#include "passage.h"

/* In seconds. A large model may come from a slow disk. */
#define LOADING_LIMIT 1800
#define ANSWER_LIMIT 600
/* Decoding is warmed up for about so long, and then timed for as long. */
#define DECODE_SECONDS 6

/* In tokens. */
#define LONG_PROMPT 512
#define SHORT_PROMPT 48
#define CHECKED 12
#define LEAST_DECODED 16
#define MOST_DECODED 256

struct tokens {
	long ids[LONG_PROMPT + 1];
	size_t count;
};

/* So many tokens of the passage from @first on, which wraps around, and so many to generate. */
struct request {
	size_t first, length, generated;
	const char *sampling;
};

static int send_request(const char *path, const char *json)
{
	return gb_http_send(gb_child_path(GB_CHILD_SOCKET), GB_CHILD_KEY, path, json);
}

static bool tokenise(struct tokens *tokens)
{
	char *reply = gb_http_receive(
		send_request("/tokenize", "{\"content\": \"" GB_PASSAGE "\"}"), ANSWER_LIMIT);

	tokens->count = 0;
	for (const char *id = gb_json_first(gb_json_member(gb_json_document(reply), "tokens"));
	     id && tokens->count < ARRAY_SIZE(tokens->ids); id = gb_json_next(id))
		tokens->ids[tokens->count++] = (long)gb_json_number(id);
	free(reply);
	return tokens->count;
}

static int send_completion(const struct tokens *tokens, struct request request)
{
	char *json = NULL;
	size_t size;
	FILE *file = open_memstream(&json, &size);
	int fd;

	if (!file)
		return -1;
	fprintf(file,
		"{\"n_predict\": %zu, \"ignore_eos\": true, \"cache_prompt\": false, \"seed\": %zu, %s, \"prompt\": [",
		request.generated, request.first + 1, request.sampling);
	for (size_t i = 0; tokens->count && i < request.length; i++)
		fprintf(file, "%s%ld", i ? "," : "",
			tokens->ids[(request.first + i) % tokens->count]);
	fputs("]}", file);
	fd = fclose(file) ? -1 : send_request("/completion", json);
	free(json);
	return fd;
}

static double timing(const char *reply, const char *name)
{
	double speed = gb_json_number(
		gb_json_member(gb_json_member(gb_json_document(reply), "timings"), name));

	return speed > 0 && speed < 1e9 ? speed : 0;
}

/* The sum of one timing over @count requests that run side by side; 0 if one fails. */
static double speed_of(const struct tokens *tokens, struct request request, size_t count,
		       const char *name)
{
	int fds[GB_MAX_SEQUENCES];
	bool failed = false;
	double sum = 0;

	for (size_t i = 0; i < count; i++, request.first += SHORT_PROMPT)
		fds[i] = send_completion(tokens, request);
	for (size_t i = 0; i < count; i++) {
		char *reply = gb_http_receive(fds[i], ANSWER_LIMIT);

		failed |= !timing(reply, name);
		sum += timing(reply, name);
		free(reply);
	}
	return failed ? 0 : sum;
}

/* Greedy, and the first request of all, so that only the model's numbers decide it. Gives a rough
 * speed. */
static double take_answer(const struct tokens *tokens, struct gb_contender *contender)
{
	struct request request = { 0, SHORT_PROMPT, CHECKED, "\"temperature\": 0, \"n_probs\": 4" };
	char *reply = gb_http_receive(send_completion(tokens, request), ANSWER_LIMIT);
	const char *rows = gb_json_member(gb_json_document(reply), "completion_probabilities");
	double speed = timing(reply, "predicted_per_second");

	if (gb_json_first(rows))
		contender->answer = strndup(rows, gb_json_length(rows));
	free(reply);
	return speed;
}

/*
 * Each is done twice, and the second counts. The prompts differ in length, as a server's do, so
 * that none is replayed from a CUDA graph.
 */
static bool time_work(const struct gb_course *course, const struct tokens *tokens, double rough,
		      struct gb_rates *rates)
{
	size_t room = course->context / course->sequences;
	size_t decoded = clamp_size((size_t)(rough * DECODE_SECONDS), LEAST_DECODED, MOST_DECODED);
	struct request prompt = { 0, min_size(LONG_PROMPT, sub_floor(room, CHECKED)), 1,
				  "\"temperature\": 0" };
	struct request decode = { 0, SHORT_PROMPT,
				  min_size(decoded, sub_floor(room, SHORT_PROMPT + CHECKED)),
				  "\"temperature\": 1" };

	for (int round = 0; round < 2; round++, prompt.length--)
		rates->prompt = speed_of(tokens, prompt, 1, "prompt_per_second");
	for (int round = 0; rates->prompt && round < 2; round++, decode.first += LONG_PROMPT / 2)
		rates->decode = speed_of(tokens, decode, course->sequences, "predicted_per_second");
	return rates->prompt && rates->decode;
}

static void note_build(struct gb_course *course)
{
	char *reply = gb_http_receive(send_request("/props", NULL), ANSWER_LIMIT);
	const char *build = gb_json_member(gb_json_document(reply), "build_info");

	if (build && *build == '"')
		snprintf(course->build, sizeof(course->build), "%.*s",
			 (int)strcspn(build + 1, "\"\\"), build + 1);
	free(reply);
}

static const char *put_to_work(struct gb_course *course, struct gb_contender *contender)
{
	struct tokens tokens;
	double rough;

	if (gb_child_wait(LOADING_LIMIT) != GB_CHILD_SERVES)
		return "it did not load";
	note_build(course);
	rough = tokenise(&tokens) ? take_answer(&tokens, contender) : 0;
	if (!rough || (contender->timed && !time_work(course, &tokens, rough, &contender->rates)))
		return "it did not answer";
	return NULL;
}

static void read_stats(struct gb_contender *contender)
{
	FILE *file = fopen(gb_child_path(GB_CHILD_STATS), "re");
	const char *stats = NULL, *launches, *cache;
	size_t capacity = 0;
	char *text = NULL;
	double lookups;

	if (!file)
		return;
	if (getdelim(&text, &capacity, '\0', file) > 0)
		stats = gb_json_document(text);
	launches = gb_json_member(stats, "launches");
	cache = gb_json_member(stats, "expert_cache");
	contender->accelerated = gb_json_number(gb_json_member(launches, "staged")) +
					 gb_json_number(gb_json_member(launches, "cached")) +
					 gb_json_number(gb_json_member(launches, "gathered")) >
				 0;
	lookups = gb_json_number(gb_json_member(cache, "lookups"));
	if (lookups > 0)
		contender->hit_rate = 1 - gb_json_number(gb_json_member(cache, "misses")) / lookups;
	free(text);
	fclose(file);
}

void gb_run_contender(struct gb_course *course, const char *flags, struct gb_contender *contender)
{
	char all[GB_REASON_MAX];

	snprintf(all, sizeof(all), "-c %zu %s %s", course->context, flags, contender->flags);
	if (!gb_child_start(course->argv, all, contender->variables)) {
		contender->failure = "it did not start";
		return;
	}
	contender->failure = put_to_work(course, contender);
	gb_child_stop();
	if (contender->failure) {
		contender->rates = (struct gb_rates){ 0 };
		gb_child_show_end();
	}
	read_stats(contender);
}
