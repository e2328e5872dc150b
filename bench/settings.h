/* The NAME=VALUE arguments of the programs that drive libllama. */
#ifndef GB_BENCH_SETTINGS_H
#define GB_BENCH_SETTINGS_H

/* A table of these ends with one that has no name. Each has a number or a text. */
struct setting {
	const char *name, *help;
	int *number;
	const char **text;
};

/* Ends the program if @argument is bad. A text points into @argument. */
void settings_parse(const struct setting *table, const char *argument);

/* Prints @usage and the table, and ends the program. */
_Noreturn void settings_usage(const struct setting *table, const char *usage);

#endif
