#include "policy/place.h"

struct gb_span gb_span_of(const struct gb_ranking *ranking, enum gb_heat heat)
{
	return (struct gb_span){ gb_ranking_start_of_rank(ranking, gb_rank(heat, 0)),
				 gb_ranking_start_of_rank(ranking, gb_rank(heat + 1, 0)) };
}

static bool spills(struct gb_span span, size_t cut)
{
	return span.start < span.end && cut < span.end;
}

struct gb_cut gb_cut_ranking(const struct gb_ranking *ranking, const struct gb_limits *limits)
{
	struct gb_span dense = { 0, gb_span_of(ranking, GB_HEAT_WEIGHTS).end };
	struct gb_span experts = gb_span_of(ranking, GB_HEAT_EXPERTS);
	size_t size = gb_ranking_size(ranking), cut = size, before;

	/* What spills wants buffers, and the buffers may push more out. */
	do {
		size_t buffers = (spills(experts, cut) ? limits->expert_buffers : 0) +
				 (spills(dense, cut) ? limits->dense_buffers : 0);

		before = cut;
		cut = gb_ranking_cut_before(ranking, sub_floor(limits->vram, buffers));
	} while (cut < before);

	/* A byte of cache holds an expert that is in use, and a resident byte an arbitrary one. */
	if (limits->cache && spills(experts, cut))
		cut = min_size(cut, experts.start);

	/* What RAM cannot take lives in VRAM alone, at the cost of the cache, then of staging. */
	cut = max_size(cut, gb_ranking_cut_after(ranking, sub_floor(size, limits->ram)));

	return (struct gb_cut){
		.fits = cut <= limits->vram + limits->overdraft,
		.resident = cut,
		.spare = sub_floor(limits->vram, cut),
	};
}
