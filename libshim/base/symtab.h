/* The symbols that the program has but does not export. A stripped program has none. */
#ifndef GB_SYMTAB_H
#define GB_SYMTAB_H

/* Reads the program's file each time, so keep the answer. NULL unless exactly one is found. */
void *gb_program_symbol(const char *name);

#endif
