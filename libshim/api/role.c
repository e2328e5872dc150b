#include "api/role.h"

#include <errno.h>

#include "api/start.h"
#include "budget/device.h"

static _Thread_local enum greenboost_role current;

int gb_role_set(enum greenboost_role role, struct gb_api_error *error)
{
	int before = (int)current, err;

	if ((unsigned int)role > GREENBOOST_ROLE_RAM)
		return gb_api_fail(error, EINVAL, "unknown role %d", (int)role);
	if (role != GREENBOOST_ROLE_AUTO) {
		err = gb_api_start(0, error);
		if (err)
			return err;
		if (gb_unhooked)
			return gb_api_fail(
				error, ENOTSUP,
				"roles need the shim: start the program with greenboost run");
	}
	current = role;
	return before;
}

struct gb_hint *gb_role_hint(struct gb_hint *hint, size_t size)
{
	/* A hint that says nothing more is one for scratch memory, which is the hottest. */
	static const enum gb_claim claims[] = {
		[GREENBOOST_ROLE_HOT] = GB_CLAIM_USUAL,
		[GREENBOOST_ROLE_COLD] = GB_CLAIM_LAST,
		[GREENBOOST_ROLE_RAM] = GB_CLAIM_NONE,
	};

	if (current == GREENBOOST_ROLE_AUTO)
		return NULL;
	*hint = (struct gb_hint){ .size = size, .claim = claims[current] };
	return hint;
}
