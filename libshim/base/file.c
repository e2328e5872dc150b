#include "base/file.h"

#include <stdio.h>
#include <string.h>

bool gb_read_line(const char *path, int index, char *line, size_t size)
{
	FILE *file = fopen(path, "re");
	bool found = file;

	for (int i = 0; found && i <= index; i++)
		found = fgets(line, (int)size, file);
	if (file)
		fclose(file);
	if (found)
		line[strcspn(line, "\n")] = '\0';
	return found;
}
