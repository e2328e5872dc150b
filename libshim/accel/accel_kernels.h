/* The kernels of the expert cache and of verification. Each takes a single struct. */
#ifndef GB_ACCEL_KERNELS_H
#define GB_ACCEL_KERNELS_H

#include "base/counters.h"
#include "disk/paging.h"

/* A power of two. */
#define GB_THREADS 256
/* What a block copies at a time: four loads of 16 bytes in flight from each thread. */
#define GB_TILE (GB_THREADS * 64ULL)

/* ggml's tiled kernels read this far past the end of a matrix, or of an expert. */
#define GB_TAIL 512

#define GB_MAX_MEMBERS 8
#define GB_MAX_EXPERTS 1024
#define GB_MAX_SPARES 16
#define GB_NO_SPARE GB_MAX_SPARES
/* The blocks of gb_speculate. They nearly fill PCIe 5; a full link delays the engine's launches. */
#define GB_SPECULATORS 12
/* With the spare slots, no more than the threads that each offer a slot to evict. */
#define GB_MAX_IDS (GB_THREADS - GB_MAX_SPARES)
/* For so many layers experts are guessed. A third would gain 2%, and read another router. */
#define GB_AHEAD 2
/* Room for the ids of 8 tokens, which lie as far apart as there are experts. */
#define GB_IDS_SPAN (8 * GB_MAX_EXPERTS)
#define GB_SCALES 2 /* of a matrix, and of its gate */

/* A token, in the units of a table's clock, which wraps around. */
#define GB_TOKEN 65536U

/* The uses of an expert, faded as of the @last of them. All zeros is none. */
struct gb_history {
	u32 last;
	float uses;
} __attribute__((aligned(8)));

/* Only loads of this width reach the speed of the link. */
typedef u32 gb_words __attribute__((vector_size(16), may_alias));

/* An expert that is to be brought in. It takes the place of whatever the slot @victim holds. */
struct gb_job {
	u32 expert, victim;
	u32 spare; /* which holds a guess of it, or GB_NO_SPARE */
	u32 slot;  /* that spare's, which then gets @victim instead; or else @victim */
};

/*
 * A slot outside the table, for an expert that is fetched before its router has run. So a wrong
 * guess evicts nothing. gb_choose hands these out, gb_speculate fills them, and gb_route takes
 * them.
 */
struct gb_spare {
	u32 slot;
	u32 entry; /* plus one; 0 if it holds nothing */
	/*
	 * Each block of gb_speculate has every GB_SPECULATORS-th tile, and has finished so many of
	 * those. It stays true while that kernel runs, so gb_route need not wait for it.
	 */
	u32 rounds[GB_SPECULATORS];
};

/* Where a miss can go. It is prepared beforehand, and in one piece, so that one load brings it. */
struct gb_vacancies {
	u32 spares, victims;
	struct gb_spare spare[GB_MAX_SPARES];
	u32 victim[GB_MAX_IDS]; /* slots that are not spare, from the one that is worth least */
} __attribute__((aligned(16)));

struct gb_table_head {
	struct gb_vacancies vacancies;
	u32 clock;
	u32 slots; /* how many there are, the spare ones included */

	/* From gb_route or gb_admit, for gb_commit. */
	u32 uses, jobs;
	u32 used[GB_MAX_IDS]; /* entries */
	struct gb_job job[GB_MAX_EXPERTS];

	u32 ids[GB_IDS_SPAN]; /* slots, in place of the program's ids */
};

/* What the host is told of an entry. It comes late, so it only ever guides a prefetch. */
struct gb_news {
	u8 cached;
	u8 columns; /* that its last large batch gave it, or that the next should; up to 255 */
};

/*
 * One bank of the expert cache. An entry is one expert of one group. Slots and entries are
 * stored plus one, so that zeroed memory is an empty table.
 */
struct gb_table {
	struct gb_table_head *head;
	struct gb_history *history; /* by entry; it outlasts an eviction */
	struct gb_history *claim;   /* by slot: its expert's history, or what stands for one */
	u32 *entry_in;		    /* by slot */
	u32 *slot_of;		    /* by entry */
	u32 *scales[GB_SCALES];	    /* by slot; copied afresh for each launch that has them */
	struct gb_news *news;	    /* by entry, in RAM */
};

/* Counted in VRAM, then copied to a page of the host, which the GPU is slow to read. */
struct gb_counting {
	struct gb_gpu_counters *master, *mirror;
};

/* A spare slot of the bank of the layer that is @ahead, counted from the next. */
struct gb_guess {
	u32 ahead, spare;
	u32 expert;
};

/* Races on @owner, @scores and @columns can spoil a guess, and no result. */
struct gb_forecast {
	u64 owner; /* the group that was routed last; guesses from an earlier one give way */
	u32 count;
	struct gb_guess guess[GB_MAX_SPARES]; /* the likeliest first */
	float scores[GB_AHEAD][GB_MAX_EXPERTS];
	u32 columns[GB_MAX_EXPERTS]; /* see gb_foresee */
};

struct gb_copy {
	u8 *dst;
	const u8 *src;
	u64 size;
};

/* So many of a large batch's last tokens count as uses, for the sake of the reply. */
#define GB_RECENT 64

/* By expert: how many columns of a batch it has, and how many of those are of recent tokens. */
struct gb_columns {
	u32 all[GB_MAX_EXPERTS], recent[GB_MAX_EXPERTS];
};

struct gb_count {
	const u32 *ids;
	struct gb_columns *columns;
	u32 tokens, per_token, ids_stride;
};

/* How to copy an expert of one group into a slot. */
struct gb_filling {
	struct gb_table_head *head;
	u32 first, experts, slot_tiles;		/* the group's entries, and a slot's size */
	struct gb_copy members[GB_MAX_MEMBERS]; /* slot 0, expert 0, and the size of each, or 0 */
	struct gb_paging paging;
};

struct gb_route {
	struct gb_filling group; /* with no @slot_tiles if gb_exchange fills the slots */
	struct gb_forecast *forecast;
	u64 owner;
	const u32 *slot_of; /* by expert */
	const u32 *ids;
	const u32 *scales[GB_SCALES]; /* by expert, or NULL */
	u32 *slot_scales[GB_SCALES];
	u32 count; /* of ids, of all tokens */
	u32 per_token, ids_stride;
	u32 translates; /* the ids; the host has then promised a slot for each */
	u32 takes_guesses;
};

struct gb_admit {
	struct gb_table table;
	const struct gb_columns *columns;
	u32 tick;	    /* how far the clock moves first */
	u32 first, experts; /* the group's entries */
	u32 quota;	    /* the most slots that the group may end up with */

	/* Of the next layer, if gb_foresee has run: its columns go to its news, and are cleared. */
	u32 next_experts;
	u32 *foreseen;
	struct gb_news *next_news;
};

struct gb_commit {
	struct gb_table table;
	struct gb_counting counting;
	const u32 *columns; /* all, by expert; read only after gb_admit */
	u64 slot_bytes;
	u32 first;
	u32 counted; /* as uses and lookups: true for one launch of each layer */
	u32 tick;    /* how far the clock then moves */

	/* For a group on disk: its experts, and the address and stride of one of its matrices. */
	u32 experts;
	u64 addr, stride;
	struct gb_paging paging;
};

struct gb_speculate {
	struct gb_forecast *forecast;
	u64 owner;
	struct gb_filling ahead[GB_AHEAD];
};

struct gb_expert_set {
	u32 bits[GB_MAX_EXPERTS / 32];
};

struct gb_gather {
	struct gb_copy whole; /* the tensor with its tail */
	struct gb_paging paging;
	struct gb_counting counting;
	const u32 *columns; /* all, by expert */
	const u32 *slot_of; /* by expert; NULL if there is no cache */
	const u8 *slots;
	u64 stride;
	u32 experts;
	struct gb_expert_set present; /* in @whole.dst already, with their tails */
};

struct gb_paged_copy {
	struct gb_copy whole;
	struct gb_paging paging;
};

/* How much of an expert the next kernel will read at the weights' own address. */
enum {
	GB_NEEDS_NOTHING,
	GB_NEEDS_TAIL,
	GB_NEEDS_ALL
};

/* A guess, as the host is told of it. With GB_AHEAD as @ahead it is none. */
struct gb_hunch {
	u16 ahead, expert;
};

/* In RAM: what gb_ask tells the host, and what the host answers. */
struct gb_errand {
	void *request;		  /* for the clerk */
	u32 pending;		  /* gb_ask sets it last, and the clerk clears it */
	u8 needs[GB_MAX_EXPERTS]; /* by expert */
	u32 evicted[GB_MAX_IDS];  /* by job: the entry that its victim holds, plus one; or 0 */
	struct gb_hunch hunches[GB_MAX_SPARES]; /* the likeliest first */
	/* For each job that evicts, by member: that expert's address if RAM wants it back, or 0. */
	u64 homes[GB_MAX_IDS][GB_MAX_MEMBERS];
};

/* Before the gb_exchange of @head or, if that is NULL, before the gb_gather. */
struct gb_ask {
	struct gb_errand *errand;
	void *request; /* NULL if a host function follows; the clerk is asked only if need be */
	const struct gb_table_head *head;
	const u32 *entry_in;
	struct gb_gather gather;	    /* its @experts counts in either case */
	const struct gb_forecast *forecast; /* if gb_choose has run for this layer, or else NULL */
};

/*
 * gb_exchange is gb_fetch for experts on disk. What it overwrites goes back to RAM first, over the
 * link's idle direction. The victim of a job that took a spare is not overwritten yet, so gb_return
 * sends it afterwards, while the layer computes.
 */
struct gb_exchange {
	struct gb_filling group;
	const u32 *entry_in;
	const struct gb_errand *errand;
	u64 *receipt; /* see gb_pager_take_back(); NULL unless this is the last of the two */
};

/* All zeros is none. */
struct gb_router {
	const float *rows, *bias; /* by expert; @bias may be NULL */
	u32 experts;
	u32 sigmoid; /* of the product, to which the bias is then added */
};

/*
 * With a block for each expert of the routers @ahead, gives that its best score for any of the
 * @tokens in @input. All rows are @width vectors of four floats.
 */
struct gb_score {
	struct gb_forecast *forecast;
	const float *input;
	u32 width, tokens;
	struct gb_router ahead[GB_AHEAD];
};

/* So many tokens have a block of gb_foresee. */
#define GB_FORESEEN 8

/* As gb_score, for a large batch: adds to an expert's @columns the tokens that would choose it. */
struct gb_foresee {
	u32 *columns;
	const float *input;
	u32 width, tokens, per_token;
	struct gb_router router;
};

/* A layer whose experts are to be guessed. All zeros is none. */
struct gb_prospect {
	struct gb_table_head *head;
	const u32 *slot_of; /* by expert */
	u32 first, experts;
	u32 depth; /* so many of its best experts are worth a guess */
};

/* Lists the guesses for the layers @ahead, from their scores, and gives each a spare slot. */
struct gb_choose {
	struct gb_forecast *forecast;
	struct gb_prospect own, ahead[GB_AHEAD];
};

/* For gb_drop, @count entries from @first. For gb_resize, @count slots, @spares of them spare. */
struct gb_edit {
	struct gb_table table;
	u32 first, count, spares;
};

struct gb_compare {
	const u32 *a, *b;
	u64 count;
	u32 *differs;
};

/* Of one launch that is verified: see clones.h. */
struct gb_findings {
	u32 wrote_tensors, tensors_differ, pools_differ;
};

struct gb_tally {
	const struct gb_findings *found;
	struct gb_counting counting;
};

GB_DEVICE u64 gb_smaller(u64 a, u64 b)
{
	return a < b ? a : b;
}

GB_DEVICE u32 gb_tiles(u64 size)
{
	return (u32)((size + GB_TILE - 1) / GB_TILE);
}

GB_DEVICE u32 gb_has_tile(const struct gb_spare *spare, u32 tile)
{
	return tile / GB_SPECULATORS < spare->rounds[tile % GB_SPECULATORS];
}

/* How many of the @count @keys, which are aligned and padded to fours, are above @key. */
GB_DEVICE u32 gb_count_above(const u32 *keys, u32 count, u32 key)
{
	u32 above = 0;

	GB_UNROLL_BY(8)
	for (u32 i = 0; i < count; i += 4) {
		gb_words four = *(const gb_words *)&keys[i];

		above += (four[0] > key) + (four[1] > key) + (four[2] > key) + (four[3] > key);
	}
	return above;
}

GB_DEVICE u32 gb_bits_of(float value)
{
	u32 bits;

	__builtin_memcpy(&bits, &value, sizeof(bits));
	return bits;
}

/* By one thread. Kernels that run beside each other never add to the same counter. */
#define gb_add_to(counting, counter, amount) \
	((counting).mirror->counter = (counting).master->counter += (amount))

/* copy_kernels.c, with any number of blocks but for gb_ask and gb_tally. */
GB_KERNEL gb_gather(struct gb_gather p);
GB_KERNEL gb_copy_paged(struct gb_paged_copy p);
GB_KERNEL gb_ask(struct gb_ask p);
GB_KERNEL gb_compare(struct gb_compare p);
GB_KERNEL gb_tally(struct gb_tally p);

/* fill_kernels.c, with any number of blocks but for gb_speculate. */
GB_KERNEL gb_route(struct gb_route p);
GB_KERNEL gb_fetch(struct gb_filling p);
GB_KERNEL gb_exchange(struct gb_exchange p);
GB_KERNEL gb_return(struct gb_exchange p);
GB_KERNEL gb_speculate(struct gb_speculate p);

/* table_kernels.c, with one block. */
GB_KERNEL gb_count(struct gb_count p);
GB_KERNEL gb_admit(struct gb_admit p);
GB_KERNEL gb_commit(struct gb_commit p);
GB_KERNEL gb_drop(struct gb_edit p);
GB_KERNEL gb_resize(struct gb_edit p);

/* guess_kernels.c. The last two take one block. */
GB_KERNEL gb_score(struct gb_score p);
GB_KERNEL gb_foresee(struct gb_foresee p);
GB_KERNEL gb_choose(struct gb_choose p);
GB_KERNEL gb_halt(struct gb_speculate p);

#endif
