# The command, for a machine that a test makes up. Beside the real one, so that it finds the library.

ROOTED_WRAPS := gb_root gb_patience_ms gb_write_attribute gb_pool_probe gb_lookup gb_tier_selftest

$(BUILD)/greenboost-rooted: $(call objects,$(TOOL_SOURCES) tests/rooted/machine.c) $(BUILD)/obj/shim.a
	$(LINK) $^ $(ROOTED_WRAPS:%=-Wl,--wrap=%) -Wl,--as-needed -ldl -lpthread

test-programs: $(BUILD)/greenboost-rooted
