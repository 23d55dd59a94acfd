# Other systems and processors, compiled with zig. `make cross-NAME` builds for one of them.

CROSS_PACKAGES := $(TEST_PACKAGES) qemu-user

CROSS_SYSTEMS := macos-arm64 macos-x86-64 freebsd netbsd

# Each names the oldest release that docs/platforms.md promises and zig knows.
TARGET_macos-arm64 := aarch64-macos.11.0
TARGET_macos-x86-64 := x86_64-macos.10.15
TARGET_freebsd := x86_64-freebsd
TARGET_netbsd := x86_64-netbsd

ZIG_DIR := $(abspath $(DEPS))/zig
FOREIGN := $(abspath $(DEPS))/foreign-libraries
export ZIG_GLOBAL_CACHE_DIR := $(abspath $(DEPS))/zig-cache
export ZIG_LOCAL_CACHE_DIR := $(ZIG_GLOBAL_CACHE_DIR)

# Unless told otherwise, zig adds a sanitizer and debugging information.
CROSS_CC = $(ZIG_DIR)/bin/zig cc -target $(TARGET_$*) -fno-sanitize=undefined -g0
CROSS_VARIABLES = CC='$(CROSS_CC)' BUILD=$(BUILD)-$* WERROR=1 OPENSSL_CFLAGS= HTTP_CFLAGS=

.PHONY: test-cross cross-tools $(CROSS_SYSTEMS:%=cross-%)

test-cross: $(CROSS_SYSTEMS:%=cross-%)

cross-tools: need-CROSS
	@scripts/setup $(ZIG_DIR) conda_packages zig=0.15
	@scripts/setup $(FOREIGN) foreign_libraries

# The three modules are linked with stubs for Lua, OpenSSL and zlib, and may leave nothing undefined.
# So the link fails if they need a symbol that neither those libraries nor the system has.
STUBS = $(BUILD)-$*/libstubs.so
NO_UNDEFINED := -Wl,-z,defs

$(CROSS_SYSTEMS:%=cross-%): cross-%: cross-tools
	@mkdir -p $(BUILD)-$*
	@$(CROSS_CC) -shared -o $(STUBS) $(FOREIGN)/stubs.c
	@$(MAKE) -s $(PARALLEL) http $(CROSS_VARIABLES) CFLAGS=-O0 LUA_CFLAGS=-I$(FOREIGN)/include \
	  SHARED='-shared $(NO_UNDEFINED)' SYSTEM_LIBS='-pthread $(STUBS)' OPENSSL_LIBS= HTTP_LIBS=
