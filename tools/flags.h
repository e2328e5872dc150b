/* Flags with a value, as "--name value" or "--name=value". */
#ifndef GB_FLAGS_H
#define GB_FLAGS_H

/* In place of an exit status. */
#define GB_CONTINUE (-1)

/* As env(1) uses it. */
#define EXIT_OWN_FAILURE 125

struct gb_flag {
	char name[64];
	const char *value; /* NULL if there is none */
};

/* Takes the flag at argv[*at], and leaves @at on the last word that it used. */
struct gb_flag gb_flag_take(char **argv, int *at);

/* Checks one of the shim's options, and sets its variable. @command is for the message. */
int gb_flag_pass_on(const struct gb_flag *flag, const char *command);

int gb_set_variable(const char *name, const char *value);

#endif
