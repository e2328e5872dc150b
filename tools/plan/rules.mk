# greenboost plan runs the shim's own code. From an archive, the linker takes only what that needs.
# Hooks are left out, or they would stand in for the libraries whose names they export.

$(BUILD)/obj/shim.a: $(call objects,$(filter-out libshim/interpose/% %hooks.c,$(SHIM_SOURCES)))
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/greenboost: $(BUILD)/obj/shim.a
