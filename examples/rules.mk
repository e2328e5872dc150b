# make demo: on the GPU if there is one, and otherwise on the simulator.

DEMO := $(BUILD)/examples/demo
DEMO_RUN := $(BUILD)/greenboost run --vram 128M -- $(DEMO) 512M

$(BUILD)/obj/examples/%.o: GB_CPPFLAGS += -Itests

# The simulator stands in for the driver at link time, so that no CUDA toolkit is needed.
$(DEMO): $(call objects,examples/demo.c libshim/base/size.c) | $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(LINK) $^ $(BUILD)/sim/libcuda.so.1

.PHONY: demo
demo: all $(DEMO)
	@if $(DEMO) 2>/dev/null; then \
		echo "$(DEMO_RUN)"; \
		$(DEMO_RUN); \
	else \
		echo "No NVIDIA GPU was found: using the simulator, which says nothing about speed."; \
		echo "$(DEMO_RUN)"; \
		LD_LIBRARY_PATH=$(BUILD)/sim SIM_VRAM=256M $(DEMO_RUN); \
	fi
