# The comparison with PyTorch; docs/performance.md describes it.

BENCH_PYTHON ?= python3
BENCH ?=

$(BUILD)/obj/tests/bench/%.o: TEST_CXXFLAGS = $(KERNEL_FLAGS) $(or $(ARCH_FLAGS),-march=native)

$(BUILD)/bench/kernels: $(BUILD)/obj/tests/bench/kernels.o $(LIBRARY)
	@$(call link,-ldl)

$(BUILD)/bench/checkpoint_memory: $(BUILD)/obj/tests/bench/memory/checkpoint.o $(LIBRARY)
	@$(call link)

.PHONY: bench
bench: $(PROGRAM) $(BUILD)/bench/kernels $(BUILD)/bench/checkpoint_memory ## measure speed beside PyTorch (BENCH="small --rounds 1" picks parts)
	@bash -c 'source tests/mpi-env.sh && "$$@"' - \
	  $(BENCH_PYTHON) -B tests/bench/bench.py --build $(BUILD) $(BENCH)
