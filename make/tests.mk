# One Boost.Test program for each folder of tests/. Those of a module are unit tests; those under
# tests/system drive the built program.

BOOST_TEST_LIBS ?= -lboost_unit_test_framework
TEST_CXXFLAGS ?= -O0

UNIT_SUITES := $(filter $(notdir $(wildcard src/*)),$(notdir $(wildcard tests/*)))
SUITES ?= $(UNIT_SUITES) system
objects_in = $(patsubst %.cpp,$(BUILD)/obj/%.o,$(wildcard $(1)/*.cpp))

$(BUILD)/obj/tests/%.o: FILE_FLAGS += -Itests -DBOOST_TEST_DYN_LINK $(TEST_CXXFLAGS)

$(BUILD)/libsupport.a: $(call objects_in,tests/support)
	@rm -f $@
	@$(AR) rcs $@ $^

$(BUILD)/tests/%: $$(call objects_in,tests/$$*) $(BUILD)/libsupport.a $(LIBRARY)
	@$(call link,$(BOOST_TEST_LIBS))

.PHONY: test test-sanitize
test: $(SUITES:%=$(BUILD)/tests/%) $(if $(filter system,$(SUITES)),$(PROGRAM)) ## run the tests (SUITES="layout model" picks some)
	@ANYGRID=$(abspath $(PROGRAM)) tests/run $(SUITES:%=$(BUILD)/tests/%)

test-sanitize: ## run the unit tests under the address and undefined-behaviour sanitizers
	@ASAN_OPTIONS=detect_leaks=0 $(MAKE) --no-print-directory test BUILD=$(BUILD)/sanitize SANITIZE=1 CUDA=0 CXXFLAGS=-O0 SUITES="$(UNIT_SUITES)"
