/* Text in JSON. */
#ifndef GB_QUOTE_H
#define GB_QUOTE_H

/* Prints a member, and then @end. Text that is empty or NULL is null, and it stays in ASCII. */
void gb_json_text(const char *name, const char *text, const char *end);

#endif
