#include "policy/place.h"

/* The boundary between VRAM and RAM, as it is moved along the pieces. */
struct cut {
	size_t at;
	size_t vram, ram;
	size_t experts_in_ram;
};

static bool is_experts(const struct gb_piece *piece)
{
	return gb_heat_of(piece->rank) == GB_HEAT_EXPERTS;
}

static void spill_one(struct cut *cut, const struct gb_piece *pieces)
{
	const struct gb_piece *piece = &pieces[--cut->at];

	cut->vram -= piece->size;
	cut->ram += piece->size;
	cut->experts_in_ram += is_experts(piece);
}

static size_t buffers_wanted(const struct cut *cut, const struct gb_piece *pieces,
			     const struct gb_limits *limits)
{
	size_t bytes = cut->experts_in_ram ? limits->expert_buffers : 0;

	if (cut->ram && gb_heat_of(pieces[cut->at].rank) <= GB_HEAT_WEIGHTS)
		bytes += limits->dense_buffers;
	return bytes;
}

struct gb_plan gb_place(const struct gb_piece *pieces, size_t count, const struct gb_limits *limits)
{
	struct cut cut = { .at = count };

	for (size_t i = 0; i < count; i++)
		cut.vram += pieces[i].size;

	while (cut.at && cut.vram + buffers_wanted(&cut, pieces, limits) > limits->vram)
		spill_one(&cut, pieces);

	/* A byte of cache holds an expert that is in use; a resident byte holds an arbitrary one.
	 */
	if (limits->cache && cut.experts_in_ram)
		while (cut.at && is_experts(&pieces[cut.at - 1]))
			spill_one(&cut, pieces);

	/* What RAM cannot take lives in VRAM alone, at the cost of the cache, then of staging. */
	for (; cut.ram > limits->ram; cut.at++) {
		cut.ram -= pieces[cut.at].size;
		cut.vram += pieces[cut.at].size;
	}

	return (struct gb_plan){
		.fits = cut.vram <= limits->vram + limits->overdraft,
		.resident = cut.at,
		.spare = sub_floor(limits->vram, cut.vram),
	};
}
