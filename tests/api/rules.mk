# The scenarios that use greenboost.h, and the Python package for the tests of that.

API_SCENARIOS := $(addprefix $(BUILD)/tests/scenarios/,buffers roles small)
$(API_SCENARIOS): $(API_LIBRARY)
$(API_SCENARIOS): private override LDFLAGS += -Wl,-rpath,'$$ORIGIN/../..'

test-programs: $(if $(SANITIZE),,python)
