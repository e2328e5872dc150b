#include "cost/timing.h"

/* The GPU's own work, on either side. Times are in seconds. */
#define VRAM_EFFICIENCY 0.61	/* the share of VRAM's nominal speed that kernels reach */
#define GPU_LAYER 56e-6		/* for the small kernels of a layer */
#define RECURRENT_LAYER 40e-6	/* more, for those of a recurrent one */
#define EXTRA_COLUMN 11e-6	/* more, for each token of a step after the first */
#define PRODUCTS 295		/* that a multiprocessor does in a cycle */
#define PRODUCTS_A_BYTE 22.5	/* of VRAM's speed, where the cycles are not known */
#define PROMPT_LAYER 500e-6	/* for a layer of experts, in a prompt */
#define PROMPT_RECURRENT 700e-6 /* more, for a recurrent layer */
#define PROMPT_EXPERTS 0.84	/* the share of the experts that a micro-batch uses */

/* The CPU's, on either side, for each entry of the vocabulary and each token that is sampled. */
#define SAMPLED_LOGIT 5e-9
/* The bytes a second at which the server saves a recurrent state, into fresh RAM. */
#define CHECKPOINT_SPEED 1.3e9

/* GreenBoost's side. */
#define CACHED_LAYER 15e-6	 /* for the cache's kernels, in each layer that it serves */
#define GUESSED 0.55		 /* of the misses' time or the GPU's, whichever is less, is saved */
#define GUESSED_IN_PROMPT 0.8	 /* the same for a prompt */
#define IN_PLACE_EFFICIENCY 0.78 /* the share of the link that an engine's kernel reaches */
#define IN_PLACE_READS 4	 /* how often a prompt reads a matrix that is not staged */
#define PAGED_LAYER 60e-6	 /* for the host's part in a layer of experts on disk */

/* llama.cpp's side. The CPU's own speed is not measured, so its work counts in bytes of RAM. */
#define CPU_EFFICIENCY 0.75
#define CPU_EXPERTS 1.23 /* times their bytes, as each is small work for all the threads */
#define CPU_LAYER 2e6	 /* a round trip, for a layer of experts */
#define CPU_SHARING \
	16e6	       /* the threads' barriers, in a layer whose misses they share with the link */
#define CPU_STATE 18   /* times a recurrent state, in each step */
#define CPU_COLUMN 0.5 /* of a matrix, to multiply it by one token */
#define CPU_ATTENTION 2 /* times a head's KV cache, for each query head */
/* A desktop's RAM is slower than a server's, but its cores are not. */
#define SLOWEST_SHARING 270e-6
#define ENGINE_CACHED_LAYER 30e-6 /* its cache returns to the host in every layer */
#define FAULT_EFFICIENCY 0.5	  /* the share of a disk's speed that page faults reach */

/* The share of drafted tokens that are kept. It changes both sides' speeds alike. */
#define ACCEPTED 0.5
#define USUAL_LOCALITY 10.0
#define MOST_LOCALITY 100.0
/* So many more sequences halve what a cache gains over uniform routing. */
#define HALVING_SEQUENCES 3.0

static double larger(double a, double b)
{
	return a > b ? a : b;
}

static double smaller(double a, double b)
{
	return a < b ? a : b;
}

static double ratio(size_t part, size_t whole)
{
	return part < whole ? (double)part / (double)whole : 1;
}

/* The more experts a token leaves unused, the more a trained model keeps to the same ones. */
double gb_usual_locality(const struct gb_needs *needs)
{
	return smaller((double)sub_floor(needs->expert_count, 3 * needs->experts_used) / 10,
		       USUAL_LOCALITY);
}

double gb_shared_locality(double locality, size_t sequences)
{
	return GB_UNIFORM_ROUTING +
	       (locality - GB_UNIFORM_ROUTING) /
		       (1 + (double)sub_floor(sequences, 1) / HALVING_SEQUENCES);
}

double gb_sampling(const struct gb_needs *needs)
{
	return SAMPLED_LOGIT * (double)needs->vocabulary;
}

double gb_hit_rate(double cached, double locality)
{
	return cached < 1 ? 1 - (1 - cached) * (1 - cached) / (1 + locality * cached) : 1;
}

double gb_locality(double cached, double hit_rate)
{
	double locality = ((1 - cached) * (1 - cached) / larger(1 - hit_rate, 1e-6) - 1) / cached;

	return smaller(larger(locality, GB_UNIFORM_ROUTING), MOST_LOCALITY);
}

double gb_share_cached(const struct gb_split *split)
{
	return split->cache ? ratio(split->cache + split->lent, split->experts.ram) : 0;
}

static size_t columns_of(const struct gb_load *load)
{
	return load->sequences * (1 + load->drafted);
}

static double tokens_of(const struct gb_load *load)
{
	return (double)load->sequences * (1 + ACCEPTED * (double)load->drafted);
}

/* Of steps that take so many @seconds before their tokens are sampled. */
static double speed_of(const struct gb_load *load, double seconds)
{
	return 1 / (seconds / tokens_of(load) + gb_sampling(load->needs));
}

/* The share of the experts that a step reads. */
static double share_used(const struct gb_load *load)
{
	const struct gb_needs *needs = load->needs;
	double unused = needs->experts_used ? 1 : 0;

	for (size_t column = 0; column < columns_of(load); column++)
		unused *= 1 - ratio(needs->experts_used, needs->expert_count);
	return 1 - unused;
}

/* What a step reads of so many bytes of each kind. */
static double bytes_read(const struct gb_load *load, size_t weights, size_t experts, size_t kv)
{
	return (double)weights + share_used(load) * (double)experts +
	       ratio(load->kv_in_use, load->needs->kv) * (double)kv;
}

static double layers_of(const struct gb_load *load, size_t experts)
{
	return experts ? (double)load->needs->layers * ratio(experts, load->needs->experts) : 0;
}

/* A layer that attends has at most two tensors in the KV cache. */
static double recurrent_layers(const struct gb_needs *needs)
{
	return needs->state ? (double)sub_floor(needs->layers, needs->kv_tensors / 2) : 0;
}

static double from_vram(const struct gb_load *load, double bytes)
{
	return bytes / (VRAM_EFFICIENCY * (double)load->speeds->vram);
}

static double all_in_vram(const struct gb_load *load)
{
	const struct gb_needs *needs = load->needs;
	size_t dense = sub_floor(needs->weights.size, needs->experts + needs->unread) +
		       load->drafted * needs->draft;
	double layer = GPU_LAYER + EXTRA_COLUMN * (double)(columns_of(load) - 1);

	return from_vram(load, bytes_read(load, dense, needs->experts, needs->kv)) +
	       layer * (double)needs->layers + RECURRENT_LAYER * recurrent_layers(needs);
}

/* Staging runs only two matrices ahead, so the shorter is hidden only if it is much shorter. */
static double overlapped(double a, double b)
{
	return a + b - a * b / (a + b);
}

static double in_place(const struct gb_load *load, double bytes)
{
	return bytes / smaller(IN_PLACE_EFFICIENCY * (double)load->speeds->link,
			       (double)load->speeds->fetch);
}

double gb_decode_ours(const struct gb_load *load, const struct gb_split *split, double hit_rate)
{
	double gpu = all_in_vram(load), experts = bytes_read(load, 0, split->experts.ram, 0);
	double seconds = overlapped(gpu, (double)split->staged / (double)load->speeds->link) +
			 in_place(load, (double)split->in_place);
	double misses = (1 - hit_rate) * experts / (double)load->speeds->fetch;

	if (!split->cache)
		return speed_of(load, seconds + in_place(load, experts));
	/* Guesses use the link while the GPU computes, unless staging or evictions to RAM do. */
	if (split->paged)
		misses += PAGED_LAYER * layers_of(load, split->experts.ram);
	else if (!split->staged)
		misses -= GUESSED * smaller(misses, gpu);
	return speed_of(load,
			seconds + misses + CACHED_LAYER * layers_of(load, split->experts.ram));
}

static double cpu_speed(const struct gb_speeds *speeds)
{
	return CPU_EFFICIENCY * (double)speeds->ram;
}

/* Of the part of the KV cache, recurrent states included, that is in RAM. */
static double cpu_context(const struct gb_load *load, size_t in_ram)
{
	const struct gb_needs *needs = load->needs;
	double queries = (double)needs->queries_per_head *
			 larger(1, CPU_COLUMN * (double)(1 + load->drafted));
	double cells = (double)sub_floor(load->kv_in_use, needs->state);
	double state = needs->state ? (double)needs->state / (double)needs->slots : 0;

	return ratio(in_ram, needs->kv) *
	       (CPU_ATTENTION * queries * cells + CPU_STATE * (double)load->sequences * state);
}

double gb_decode_engine(const struct gb_load *load, const struct gb_split *split)
{
	double on_cpu = bytes_read(load, split->weights.ram, split->experts.ram, split->kv.ram);
	double work =
		larger(1, CPU_COLUMN * (double)columns_of(load)) * (double)split->weights.ram +
		CPU_EXPERTS * bytes_read(load, 0, split->experts.ram, 0) +
		CPU_LAYER * layers_of(load, split->experts.ram) + cpu_context(load, split->kv.ram);

	return speed_of(load, all_in_vram(load) - from_vram(load, on_cpu) +
				      work / cpu_speed(load->speeds));
}

double gb_cpu_share(const struct gb_speeds *speeds)
{
	return cpu_speed(speeds) / (cpu_speed(speeds) + (double)speeds->link);
}

/*
 * With a share, the CPU and the link read the same RAM, and each layer with a miss waits for both.
 */
double gb_decode_engine_cache(const struct gb_load *load, const struct gb_split *split,
			      double hit_rate, double *cpu_share)
{
	const struct gb_speeds *speeds = load->speeds;
	double layers = (double)load->needs->layers, link = (double)speeds->link;
	double missed = (1 - hit_rate) * share_used(load);
	double bytes = missed * (double)split->experts.ram, uploaded = bytes / link;
	double barriers = smaller(CPU_SHARING / cpu_speed(speeds), SLOWEST_SHARING);
	double shared = bytes / smaller(link + cpu_speed(speeds), (double)speeds->ram) +
			barriers * layers * smaller(missed * (double)load->needs->expert_count, 1);

	*cpu_share = shared < uploaded ? gb_cpu_share(speeds) : 0;
	return speed_of(load, all_in_vram(load) + ENGINE_CACHED_LAYER * layers +
				      smaller(shared, uploaded));
}

static double products_a_second(const struct gb_speeds *speeds)
{
	return speeds->cycles ? PRODUCTS * (double)speeds->cycles :
				PRODUCTS_A_BYTE * (double)speeds->vram;
}

/* Of one micro-batch. Attention is left out: it costs both sides about the same. */
static double prompt_in_vram(const struct gb_load *load)
{
	const struct gb_needs *needs = load->needs;
	double values =
		(double)needs->matrix_values +
		(double)needs->expert_values * ratio(needs->experts_used, needs->expert_count);

	return values * (double)needs->micro_batch / products_a_second(load->speeds) +
	       from_vram(load, PROMPT_EXPERTS * (double)needs->experts) +
	       PROMPT_LAYER * layers_of(load, needs->experts) +
	       PROMPT_RECURRENT * recurrent_layers(needs) + GPU_LAYER * (double)needs->layers;
}

/* Matrices are staged far enough ahead for the shorter time to be hidden. */
double gb_prompt_ours(const struct gb_load *load, const struct gb_split *split)
{
	double gpu = prompt_in_vram(load), link = (double)load->speeds->link;
	double experts = PROMPT_EXPERTS * (double)sub_floor(split->experts.ram, split->cache);
	double gathered = split->cache ? experts / link : in_place(load, experts);

	if (split->cache)
		gathered -= GUESSED_IN_PROMPT * smaller(gathered, gpu);
	return (double)load->needs->micro_batch /
	       (larger(gpu, (double)split->staged / link) + gathered +
		in_place(load, IN_PLACE_READS * (double)split->in_place));
}

/* llama.cpp uploads what the CPU holds, and then computes. This takes that memory to be pinned. */
double gb_prompt_engine(const struct gb_load *load, const struct gb_split *split)
{
	double bytes = bytes_read(load, split->weights.ram, 0, split->kv.ram) +
		       PROMPT_EXPERTS * (double)split->experts.ram;

	return (double)load->needs->micro_batch /
	       (prompt_in_vram(load) + bytes / (double)load->speeds->link);
}

/*
 * A recurrent state cannot be rolled back. So the server saves it shortly before a prompt's end,
 * and reads the last few tokens in a step of their own.
 */
double gb_prompt_served(const struct gb_load *load, double prompt, double decode)
{
	const struct gb_needs *needs = load->needs;
	double tokens = (double)needs->micro_batch;

	if (!needs->state)
		return prompt;
	return tokens / (tokens / prompt + tokens_of(load) / decode +
			 (double)needs->state / (double)needs->slots / CHECKPOINT_SPEED);
}

/* Little is read ahead, so the GPU or the CPU waits for all of it. */
static double from_disk(const struct gb_load *load, const struct gb_paged *paged, double experts)
{
	return ((double)paged->matrices + experts) /
	       ((paged->by_faults ? FAULT_EFFICIENCY : 1) * (double)load->speeds->disk);
}

double gb_decode_paged(const struct gb_load *load, const struct gb_paged *paged, double locality,
		       double in_ram)
{
	double missed = 1 - gb_hit_rate(ratio(paged->experts_held, paged->experts), locality);

	return tokens_of(load) /
	       (tokens_of(load) / in_ram +
		from_disk(load, paged, missed * bytes_read(load, 0, paged->experts, 0)));
}

double gb_prompt_paged(const struct gb_load *load, const struct gb_paged *paged, double in_ram)
{
	double tokens = (double)load->needs->micro_batch;
	double experts = PROMPT_EXPERTS * (double)(paged->experts - paged->experts_held);

	return tokens / (tokens / in_ram + from_disk(load, paged, experts));
}
