#include "findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "../commands.h"

static const struct {
	const char *name, *colour;
} verdicts[] = {
	[GB_OK] = { "ok", "32" },
	[GB_NOTE] = { "note", "36" },
	[GB_WARNING] = { "warning", "33" },
	[GB_FAILURE] = { "failure", "1;31" },
};

static bool as_json, coloured;
static unsigned int counts[ARRAY_SIZE(verdicts)], printed;

void gb_figure(struct gb_finding *finding, const char *name, size_t value)
{
	finding->figures[finding->count].name = name;
	finding->figures[finding->count++].value = value;
}

void gb_findings_begin(bool json)
{
	as_json = json;
	coloured = gb_wants_colour();
	if (json)
		fputs("{\"version\": \"" GB_VERSION "\", \"checks\": [", stdout);
}

/* Paths and lines of files can hold any bytes, which neither JSON nor a terminal should get. */
static void print_text(const char *text)
{
	for (; *text; text++) {
		if (as_json && (*text == '"' || *text == '\\'))
			putchar('\\');
		putchar(*text >= ' ' && *text <= '~' ? *text : '?');
	}
}

static void print_json(const struct gb_finding *finding, enum gb_verdict verdict, const char *text,
		       const char *fix)
{
	printf("%s{\"check\": \"%s\", \"gpu\": ", printed ? ", " : "", finding->check);
	if (finding->gpu == GB_NO_GPU)
		fputs("null", stdout);
	else
		printf("%d", finding->gpu);
	printf(", \"status\": \"%s\", \"text\": \"", verdicts[verdict].name);
	print_text(text);
	printf("\", \"fix\": %s", fix ? "\"" : "null");
	print_text(fix ? fix : "");
	printf("%s, \"figures\": {", fix ? "\"" : "");
	for (size_t i = 0; i < finding->count; i++)
		printf("%s\"%s\": %zu", i ? ", " : "", finding->figures[i].name,
		       finding->figures[i].value);
	fputs("}}", stdout);
}

static void print_line(const struct gb_finding *finding, enum gb_verdict verdict, const char *text,
		       const char *fix)
{
	if (coloured)
		printf("\033[%sm", verdicts[verdict].colour);
	printf("%-8s%s %-15s", verdicts[verdict].name, coloured ? "\033[0m" : "", finding->check);
	if (finding->gpu != GB_NO_GPU)
		printf("GPU %d: ", finding->gpu);
	print_text(text);
	if (fix) {
		printf("\n%24sFix: ", "");
		print_text(fix);
	}
	putchar('\n');
}

void gb_find(const struct gb_finding *finding, enum gb_verdict verdict, const char *fix,
	     const char *fmt, ...)
{
	char text[GB_ERROR_MAX];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	(as_json ? print_json : print_line)(finding, verdict, text, fix);
	fflush(stdout);
	counts[verdict]++;
	printed++;
}

int gb_findings_end(void)
{
	unsigned int failures = counts[GB_FAILURE], warnings = counts[GB_WARNING];

	if (as_json)
		printf("], \"ok\": %s}\n", failures ? "false" : "true");
	else if (failures)
		printf("\nGreenBoost is not ready: %u failure%s.\n", failures,
		       failures == 1 ? "" : "s");
	else if (warnings)
		printf("\nGreenBoost is ready, with %u warning%s.\n", warnings,
		       warnings == 1 ? "" : "s");
	else
		puts("\nGreenBoost is ready.");
	return gb_finish_output() || failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
