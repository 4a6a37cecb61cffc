# Every target sets up what it needs, in .venv/ and build/.
PYTHON ?= python3
BUILD := build/dev
BIN := $(CURDIR)/.venv/bin
ifeq ($(filter gpu-%,$(MAKECMDGOALS)),)
export PATH := $(BIN):$(PATH)
endif
export PYTHONPATH := $(CURDIR)/python

CXX_FILES = $(shell find benchmarks examples include python src tests tools \
  -name '*.c' -o -name '*.cc' -o -name '*.cu' -o -name '*.h' -o -name '*.hpp')
GENERATED := src/math/coefficients.h python/siluet/_functions.py python/siluet/_functions.pyi
ENTRY_POINTS := python/siluet_checkout.dist-info/entry_points.txt

# Clang would otherwise take the system's C++ library, which may be older than the compiler's.
GCC_LIBRARY = --gcc-install-dir=$(dir $(shell $(CXX) -print-libgcc-file-name))

.PHONY: demo test lint format generate sweep mimic-avx512 cuda gpu-build gpu-check build module clean
.PHONY: bench benchmarks hard-use sanitize emulate installs oldest huge

demo: module
	$(BIN)/python -m siluet demo

test: build .venv/torch.stamp
	$(BIN)/ctest --test-dir $(BUILD) --parallel 2 --output-on-failure
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: $(addprefix build/generated/,$(GENERATED))
	for file in $(GENERATED); do diff $$file build/generated/$$file || exit; done
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/run-clang-tidy.py -quiet -p $(BUILD) -extra-arg=$(GCC_LIBRARY) \
	  -removed-arg=-fschedule-insns -removed-arg=-fsched-pressure -removed-arg=-fno-schedule-insns2 \
	  -removed-arg=--param=sched-pressure-algorithm=2 \
	  "^$(CURDIR)/(examples|python|src|tests|tools)/.*\.cc?$$"

format: .venv/lint.stamp
	$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

generate: $(addprefix build/generated/,$(GENERATED))
	cp -R build/generated/. .

sweep: build
	$(BUILD)/tools/siluet_sweep $(ARGS)

# Tests and sweeps AVX-512's arithmetic on a CPU that has only AVX2, under that target's name.
mimic-avx512: .venv/build.stamp
	$(BIN)/cmake -S . -B build/mimic -G Ninja -DSILUET_DEVELOPER=ON -DCMAKE_CXX_FLAGS=-DSILUET_MIMIC_AVX512
	$(BIN)/cmake --build build/mimic --target siluet_tests siluet_sweep
	build/mimic/tests/siluet_tests --gtest_brief=1
	build/mimic/tools/siluet_sweep $(ARGS)

BENCH = LD_LIBRARY_PATH=build/benchmarks/conda/dnnl/lib $(BIN)/python
ONLY_AVX2 = SILUET_TARGET=avx2 ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 \
  MKL_ENABLE_INSTRUCTIONS=AVX2 NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR" \
  GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX512F

# One at a time, or they would time one another.
bench:
	$(MAKE) -j1 $(addprefix bench-,elementwise avx2 surface frontier fused fusion models training network quality commands)

bench-%: benchmarks
	$(BENCH) benchmarks/$*.py $(ARGS)

bench-avx2: benchmarks
	$(ONLY_AVX2) $(BENCH) benchmarks/elementwise.py --without "ONNX Runtime" XNNPACK ggml $(ARGS)

bench-fused: benchmarks
	$(BENCH) benchmarks/fused.py $(ARGS) ../shared/data/yolo26n_convs.csv

bench-fusion bench-models: bench-%: benchmarks
	$(BENCH) benchmarks/$*.py --no-page-faults $(ARGS)
	$(BENCH) benchmarks/$*.py $(ARGS)

benchmarks: build .venv/torch.stamp .venv/bench.stamp
	$(BIN)/cmake -S benchmarks -B build/benchmarks -G Ninja -DSILUET_BUILD=$(CURDIR)/$(BUILD)
	$(BIN)/cmake --build build/benchmarks

# What is too slow for `make test`. CONTRIBUTING.md lists the programs that it needs.
hard-use: sanitize emulate installs oldest huge

huge: module .venv/torch.stamp
	$(BIN)/pytest -m huge

# Builds the C++ tests in build/$(1), with the compiler $(2) and more options $(3), and runs them.
define cpp_tests
	$(BIN)/cmake -S . -B build/$(1) -G Ninja -DSILUET_DEVELOPER=ON -DCMAKE_CXX_COMPILER=$(2) $(3)
	$(BIN)/cmake --build build/$(1) --target siluet_tests
	setarch --addr-no-randomize $(BIN)/ctest --test-dir build/$(1)/tests --parallel 2 --output-on-failure $(4)
endef
sanitized = -DCMAKE_CXX_FLAGS_RELEASE="-O1 -DNDEBUG" \
  -DCMAKE_CXX_FLAGS="-fsanitize=$(1) -fno-sanitize-recover=all $(if $(findstring clang,$*),$(GCC_LIBRARY))"

sanitize: $(foreach c,g++ clang++-22,address-$(c) thread-$(c))

address-%: .venv/build.stamp
	$(call cpp_tests,$@,$*,$(call sanitized,address -fsanitize=undefined))

thread-%: .venv/build.stamp
	$(call cpp_tests,$@,$*,$(call sanitized,thread))

# qemu itself fails on a fork among threads.
emulate: build build/cross
	qemu-x86_64 -cpu Opteron_G1 $(BUILD)/tests/siluet_tests --gtest_brief=1 --gtest_filter=-*Fork*
	$(call cpp_tests,aarch64,$(CURDIR)/build/cross/bin/aarch64-conda-linux-gnu-g++,--toolchain cmake/aarch64.cmake,-E Fork)

build/cross:
	micromamba create --yes --quiet --override-channels --channel conda-forge --prefix $(CURDIR)/$@ gxx_impl_linux-aarch64

installs: .venv/build.stamp
	tests/install/everywhere.sh

oldest: build/oldest.stamp
	build/oldest/bin/python -m pip install --quiet --no-deps --force-reinstall .
	PYTHONPATH= build/oldest/bin/pytest

build/oldest.stamp: pyproject.toml tests/install/oldest.txt
	$(PYTHON) -m venv build/oldest
	build/oldest/bin/python -m pip install --quiet 'pip>=25.1'
	build/oldest/bin/python -m pip install --quiet -c tests/install/oldest.txt --group test --group torch
	touch $@

# Compiles the CUDA back end and reads its machine code. Needs no GPU.
CUDA_BIN := $(CURDIR)/.venv/cuda/nvidia/cu13/bin
cuda: export PATH := $(CUDA_BIN):$(PATH)
cuda: .venv/build.stamp .venv/cuda.stamp
	$(BIN)/cmake -S . -B build/cuda -G Ninja -DSILUET_CUDA=ON -DCMAKE_CUDA_COMPILER=$(CUDA_BIN)/nvcc
	$(BIN)/cmake --build build/cuda --target siluet_cuda
	$(BIN)/python tools/check_disassembly.py build/cuda/src/cuda/CMakeFiles/siluet_cuda.dir/*.cu.o

# These use the machine's own nvcc, Python and CMake. HIGHWAY may name an installed or a source tree.
gpu-build: export CUDAARCHS ?= native
gpu-build:
	cmake -S . -B build/gpu --no-warn-unused-cli -DSILUET_CUDA=ON -DSILUET_PYTHON=ON \
	  -DPython_EXECUTABLE="$$($(PYTHON) -c 'import sys; print(sys.executable)')" \
	  $(if $(HIGHWAY),-Dhwy_ROOT=$(abspath $(HIGHWAY)) -DFETCHCONTENT_SOURCE_DIR_HWY=$(abspath $(HIGHWAY)))
	MAKEFLAGS=--no-print-directory cmake --build build/gpu --parallel $$(nproc) \
	  --target siluet_cuda_sweep _core

gpu-check: gpu-build $(ENTRY_POINTS)
	$(PYTHON) tools/gpu_check.py build/gpu/src/cuda/siluet_cuda_sweep

build: $(BUILD)/build.ninja $(ENTRY_POINTS)
	$(BIN)/cmake --build $(BUILD)

module: $(BUILD)/build.ninja $(ENTRY_POINTS)
	$(BIN)/cmake --build $(BUILD) --target _core

clean:
	rm -rf build python/siluet/_core.*.so $(dir $(ENTRY_POINTS))

# Lets torch.compile find the back end in a checkout, as it does in an installed package.
$(ENTRY_POINTS): pyproject.toml
	mkdir -p $(@D)
	printf 'Metadata-Version: 2.1\nName: siluet_checkout\nVersion: 0\n' > $(@D)/METADATA
	sed -n '/^\[project.entry-points/,/^$$/{s/project.entry-points.//;s/"//g;p;}' $< > $@

$(BUILD)/build.ninja: | .venv/build.stamp .venv/test.stamp
	$(BIN)/cmake -S . -B $(BUILD) -G Ninja -DSILUET_DEVELOPER=ON -DSILUET_PYTHON=ON \
	  -DPython_EXECUTABLE=$(BIN)/python -DCMAKE_EXPORT_COMPILE_COMMANDS=ON $(CMAKE_ARGS)

build/generated/src/math/coefficients.h: tools/fit_coefficients.py tools/fitting.py .venv/test.stamp .venv/lint.stamp
	mkdir -p $(@D)
	$(BIN)/python $< > $@
	$(BIN)/clang-format -i $@

build/generated/python/siluet/_functions.%: tools/generate_functions.py module .venv/lint.stamp
	mkdir -p $(@D)
	$(BIN)/python $< $* > $@
	$(BIN)/ruff format --quiet $@

# ggml uses this CPU's vector instructions only if it is compiled here.
.venv/bench.stamp: export PIP_NO_BINARY := ggml-python

# The toolkit is kept apart from the older CUDA runtime that PyTorch pins.
.venv/cuda.stamp: PIP_OPTIONS := --upgrade --target .venv/cuda

.venv/%.stamp: pyproject.toml | .venv/pip.ready
	$(BIN)/python -m pip install --quiet $(PIP_OPTIONS) --group $*
	touch $@

.venv/pip.ready:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@

.DELETE_ON_ERROR:
