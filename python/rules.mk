# make python: the package with its own copy of the command and libraries, ready for PYTHONPATH.

PYTHON_PACKAGE := $(BUILD)/python/greenboost
PYTHON_NATIVE := $(BUILD)/libgreenboost_python.so

.PHONY: python
python: $(PYTHON_PACKAGE)/py.typed

# The names that it leaves undefined are the interpreter's.
$(PYTHON_NATIVE): $(call objects,$(wildcard python/native/*.c) libshim/base/rangemap.c) $(API_LIBRARY)
	$(LINK) -shared $^ -Wl,-rpath,'$$ORIGIN',-z,nodelete,--as-needed -lpthread

$(PYTHON_PACKAGE)/py.typed: $(wildcard python/greenboost/*.py) $(PYTHON_NATIVE) $(API_LIBRARY) \
		$(BUILD)/libgreenboost_cuda.so $(BUILD)/greenboost $(if $(HAVE_NBDKIT),$(SWAP_PLUGIN))
	rm -rf $(@D) && mkdir -p $(@D)
	cp $^ $(@D)
	touch $@

bench: python
