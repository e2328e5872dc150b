# greenboost plan runs the shim's own code. From an archive, the linker takes only what that needs.

$(BUILD)/obj/shim.a: $(call objects,$(filter-out libshim/interpose/%,$(SHIM_SOURCES)))
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/greenboost: $(BUILD)/obj/shim.a
$(BUILD)/tests/unit/gguf: $(BUILD)/obj/shim.a
