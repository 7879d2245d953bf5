# The CUDA back end and its collectives, built if nvcc is found. CUDA=0 leaves them out.

# Not with ?=, which would expand it later, when CUDA_HOME's default depends on it.
ifeq ($(origin NVCC),undefined)
  NVCC := $(firstword $(if $(CUDA_HOME),$(wildcard $(CUDA_HOME)/bin/nvcc)) $(shell command -v nvcc))
endif
CUDA ?= $(if $(NVCC),1,0)

# Each of these pairs is one file that uses a library, and one that does without.
CUDA_ALTERNATIVES := src/backend/cuda/cudnn_graphs.cpp src/backend/cuda/absent/cudnn.cpp \
                     src/comm/nccl/nccl_collectives.cpp src/comm/nccl/absent/nccl.cpp
CUDA_COMMON_SOURCES := $(filter-out $(CUDA_ALTERNATIVES),$(wildcard src/backend/cuda/*.cpp src/comm/nccl/*.cpp))
CUDA_KERNEL_SOURCES := $(wildcard src/backend/cuda/*.cu)
# The only files outside those folders that know whether CUDA is built.
CUDA_SEAM_SOURCES := src/backend/devices.cpp src/comm/grid.cpp src/comm/lone_nccl.cpp

ifeq ($(CUDA),1)

ifeq ($(NVCC),)
  $(error CUDA=1, but there is no nvcc: put it on the PATH or set CUDA_HOME)
endif
CUDA_HOME ?= $(abspath $(dir $(realpath $(shell command -v $(NVCC))))..)
# Compute capabilities. The last is also built as PTX, which newer GPUs compile when they start.
CUDA_ARCH ?= 80 90
NVCCFLAGS ?= -O2
NCCL_HOME ?= $(CUDA_HOME)
CUDNN_HOME ?= $(CUDA_HOME)

# The first of the folders $(2) that holds the file $(1).
folder_with = $(patsubst %/$(1),%,$(firstword $(wildcard $(addsuffix /$(1),$(2)))))
SYSTEM_HEADERS := $(subst :, ,$(CPATH)) /usr/local/include /usr/include $(wildcard /usr/include/*-linux-gnu)
NCCL_HEADERS := $(call folder_with,nccl.h,$(NCCL_HOME)/include $(SYSTEM_HEADERS))
CUDNN_HEADERS := $(call folder_with,cudnn.h,$(CUDNN_HOME)/include $(SYSTEM_HEADERS))
# The folder with cudnn_frontend.h, or empty to do without. pip puts it in site-packages/include.
ifeq ($(origin CUDNN_FRONTEND),undefined)
  PIP_HEADERS := $(shell python3 -c 'import sys; print(*(folder + "/include" for folder in sys.path[1:]))' 2>/dev/null)
  CUDNN_FRONTEND := $(call folder_with,cudnn_frontend.h,$(addsuffix /cudnn-frontend/include,$(BUILD) build) \
                      $(CUDNN_HOME)/include $(SYSTEM_HEADERS) $(PIP_HEADERS))
  LACKS_FRONTEND := $(if $(CUDNN_FRONTEND),,$(CUDNN_HEADERS))
else ifneq ($(CUDNN_FRONTEND),)
  ifeq ($(wildcard $(CUDNN_FRONTEND)/cudnn_frontend.h),)
    $(error CUDNN_FRONTEND=$(CUDNN_FRONTEND) has no cudnn_frontend.h: name the folder that does, or leave it empty)
  else ifeq ($(CUDNN_HEADERS),)
    $(error CUDNN_FRONTEND is set, but there is no cudnn.h: set CUDNN_HOME)
  endif
endif
HAS_CUDNN := $(and $(CUDNN_HEADERS),$(CUDNN_FRONTEND))

CUDA_SOURCES := $(CUDA_COMMON_SOURCES) \
                src/backend/cuda/$(if $(HAS_CUDNN),cudnn_graphs,absent/cudnn).cpp \
                src/comm/nccl/$(if $(NCCL_HEADERS),nccl_collectives,absent/nccl).cpp
CUDA_OBJECTS := $(CUDA_SOURCES:%.cpp=$(BUILD)/obj/%.o) $(CUDA_KERNEL_SOURCES:%.cu=$(BUILD)/obj/%.o)
CUDA_INCLUDES := $(addprefix -isystem ,$(filter-out /usr/include,$(NCCL_HEADERS) $(CUDNN_HEADERS) $(CUDA_HOME)/include))

CUDA_NUMBERS := $(patsubst sm_%,%,$(CUDA_ARCH))
CUDA_TARGETS := $(foreach arch,$(CUDA_NUMBERS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
                -gencode arch=compute_$(lastword $(CUDA_NUMBERS)),code=compute_$(lastword $(CUDA_NUMBERS))
# As on the CPU, contraction is off and kernels ask for FMA by name.
CUDA_KERNEL_FLAGS := -std=c++20 -ccbin $(CXX) --expt-relaxed-constexpr --fmad=false $(CUDA_TARGETS) \
                $(if $(filter 1,$(WERROR)),-Werror all-warnings) $(NVCCFLAGS)

$(BUILD)/obj/src/backend/cuda/%.o: FILE_FLAGS = $(CUDA_INCLUDES)
$(BUILD)/obj/src/comm/nccl/%.o: FILE_FLAGS = $(CUDA_INCLUDES)
# The front end only describes graphs; optimising it would double the time to compile it.
$(BUILD)/obj/src/backend/cuda/cudnn_graphs.o: FILE_FLAGS = $(CUDA_INCLUDES) -isystem $(CUDNN_FRONTEND) -O0
# No test pins a GPU's bits, so its fingerprint has a hash of this back end and of how it is compiled.
CUDA_ID = $(shell { cat $(filter src/backend/cuda% src/backend/attention_% src/backend/router.hpp src/backend/expert_tiles.hpp,$(ID_SOURCES)); $(NVCC) --version; echo '$(NVCCFLAGS) $(CUDA_ARCH)'; } | sha256sum | cut -c1-12)
$(BUILD)/cuda-id: FORCE
	@$(call record,$(CUDA_ID))
$(BUILD)/obj/src/backend/cuda/cuda_backend.o: FILE_FLAGS = $(CUDA_INCLUDES) -DANYGRID_CUDA_ID='"$(CUDA_ID)"'
$(BUILD)/obj/src/backend/cuda/cuda_backend.o: $(BUILD)/cuda-id
$(CUDA_SEAM_SOURCES:%.cpp=$(BUILD)/obj/%.o): FILE_FLAGS += -DANYGRID_CUDA

$(BUILD)/obj/%.o: %.cu $(BUILD)/flags
	@mkdir -p $(@D)
	@echo "  NVCC $<"
	@$(CCACHE) $(NVCC) $(CUDA_KERNEL_FLAGS) -Iinclude -MMD -MP -MF $(@:.o=.d) -c $< -o $@

# Only the small static runtime is linked. The libraries are loaded once a GPU is in use, from
# LD_LIBRARY_PATH or else from where they were at build time.
CUDA_LIBRARY_FOLDERS := $(wildcard $(foreach home,$(filter-out /usr,$(NCCL_HOME) $(CUDNN_HOME) $(CUDA_HOME)),$(home)/lib64 $(home)/lib))
LIBS += $(foreach folder,$(CUDA_LIBRARY_FOLDERS),-L$(folder) -Wl,-rpath,$(folder)) -Wl,--enable-new-dtags -lcudart_static -ldl -lrt
EXTRA_OBJECTS += $(CUDA_OBJECTS)
EXTRA_SETTINGS += $(NVCC) $(CUDA_KERNEL_FLAGS) $(CUDA_INCLUDES) $(HAS_CUDNN)

all: cuda-notes
.PHONY: cuda-notes
cuda-notes:
	$(if $(HAS_CUDNN),,@echo "  note: $(if $(CUDNN_HEADERS),no cuDNN front end (make cudnn-frontend),no cuDNN (CUDNN_HOME)), so attention on a GPU is slower; see docs/gpu.md")
	$(if $(NCCL_HEADERS),,@echo "  note: no NCCL (NCCL_HOME), so GPUs talk through host memory; see docs/gpu.md")

endif
