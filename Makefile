# Every target sets up what it needs, in .venv/ and build/.
PYTHON ?= python3
BUILD := build/dev
BIN := $(CURDIR)/.venv/bin
ifneq ($(MAKECMDGOALS),gpu-check)
export PATH := $(BIN):$(PATH)
endif
export PYTHONPATH := $(CURDIR)/python

CXX_FILES = $(shell find benchmarks examples include python src tests tools \
  -name '*.c' -o -name '*.cc' -o -name '*.cu' -o -name '*.h' -o -name '*.hpp')
GENERATED := src/math/coefficients.h python/siluet/_functions.py python/siluet/_functions.pyi

.PHONY: demo test lint format generate sweep bench bench-fused bench-models cuda gpu-check build module clean

demo: module
	$(BIN)/python -m siluet demo

test: build .venv/torch.stamp
	$(BIN)/ctest --test-dir $(BUILD) --parallel 2 --output-on-failure
	$(BIN)/pytest

lint: $(addprefix build/generated/,$(GENERATED))
	for file in $(GENERATED); do diff $$file build/generated/$$file || exit; done
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/run-clang-tidy.py -quiet -p $(BUILD) -removed-arg=-fschedule-insns \
	  -removed-arg=-fsched-pressure "^$(CURDIR)/(examples|python|src|tests|tools)/.*\.cc?$$"

format: .venv/lint.stamp
	$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

generate: $(addprefix build/generated/,$(GENERATED))
	cp -R build/generated/. .

sweep: build
	$(BUILD)/tools/siluet_sweep $(ARGS)

bench: module .venv/torch.stamp
	$(BIN)/cmake -S benchmarks -B build/benchmarks -G Ninja
	$(BIN)/cmake --build build/benchmarks
	LD_LIBRARY_PATH=build/benchmarks/conda/dnnl/lib $(BIN)/python benchmarks/elementwise.py

bench-fused: module .venv/torch.stamp
	$(BIN)/python benchmarks/fused.py $(ARGS) ../shared/data/yolo26n_convs.csv

bench-models: module .venv/torch.stamp
	$(BIN)/python benchmarks/models.py --no-page-faults
	$(BIN)/python benchmarks/models.py

# Compiles the CUDA back end and reads its machine code. Needs nvcc, but no GPU.
cuda: .venv/build.stamp .venv/cuda.stamp
	$(BIN)/cmake -S . -B build/cuda -G Ninja -DSILUET_CUDA=ON
	$(BIN)/cmake --build build/cuda --target siluet_cuda
	$(BIN)/python tools/check_disassembly.py build/cuda/src/cuda/CMakeFiles/siluet_cuda.dir/*.cu.o

# Uses the machine's own Python, PyTorch and CMake. HIGHWAY may name an installed or a source tree.
gpu-check:
	cmake -S . -B build/gpu --no-warn-unused-cli -DSILUET_CUDA=ON -DSILUET_PYTHON=ON -DCMAKE_CUDA_ARCHITECTURES=native \
	  -DPython_EXECUTABLE="$$($(PYTHON) -c 'import sys; print(sys.executable)')" \
	  $(if $(HIGHWAY),-Dhwy_ROOT=$(abspath $(HIGHWAY)) -DFETCHCONTENT_SOURCE_DIR_HWY=$(abspath $(HIGHWAY)))
	MAKEFLAGS=--no-print-directory cmake --build build/gpu --parallel $$(nproc) \
	  --target siluet_cuda_sweep _core
	$(PYTHON) tools/gpu_check.py build/gpu/src/cuda/siluet_cuda_sweep

build: $(BUILD)/build.ninja
	$(BIN)/cmake --build $(BUILD)

module: $(BUILD)/build.ninja
	$(BIN)/cmake --build $(BUILD) --target _core

clean:
	rm -rf build python/siluet/_core.*.so

$(BUILD)/build.ninja: | .venv/build.stamp .venv/test.stamp
	$(BIN)/cmake -S . -B $(BUILD) -G Ninja -DSILUET_DEVELOPER=ON -DSILUET_PYTHON=ON \
	  -DPython_EXECUTABLE=$(BIN)/python -DCMAKE_EXPORT_COMPILE_COMMANDS=ON $(CMAKE_ARGS)

build/generated/src/math/coefficients.h: tools/fit_coefficients.py .venv/test.stamp .venv/lint.stamp
	mkdir -p $(@D)
	$(BIN)/python $< > $@
	$(BIN)/clang-format -i $@

build/generated/python/siluet/_functions.%: tools/generate_functions.py module .venv/lint.stamp
	mkdir -p $(@D)
	$(BIN)/python $< $* > $@
	$(BIN)/ruff format --quiet $@

.venv/%.stamp: pyproject.toml | .venv/pip.ready
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

.venv/pip.ready:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@

.DELETE_ON_ERROR:
