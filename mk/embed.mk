# For programs that embed evloop: the static library, its installation, and the example hosts.

ARCHIVE := $(BUILD)/libevloop.a
ARCHIVE_SYMBOLS := luaopen_evloop_core evloop_preload
OBJCOPY ?= objcopy

INSTALL_INCLUDE ?= $(PREFIX)/include
INSTALL_LIB ?= $(PREFIX)/lib

EXAMPLE_PACKAGES := libuv1-dev libglib2.0-dev
TEST_PACKAGES += $(EXAMPLE_PACKAGES) g++ lua-luv lua-cqueues lua-luaossl
LINT_PACKAGES += $(EXAMPLE_PACKAGES) g++
BENCH_PACKAGES += libuv1-dev

.PHONY: static hosts install-static

static: $(ARCHIVE)

# Written on every run, so that it follows a removed file too, but replaced only if it differs.
$(BUILD)/preload.c: FORCE | $(LUA_SETUP)
	@mkdir -p $(@D)
	@$(LUA) scripts/embed_lua.lua $(LUA_FILES) > $@.$$$$ && \
	  if cmp -s $@.$$$$ $@; then rm $@.$$$$; else mv $@.$$$$ $@; fi

$(BUILD)/preload.o: $(BUILD)/preload.c $(BUILD)/compile.stamp
	$(COMPILE) -c -o $@ $<

# One object, so that the names its parts share can be local and cannot clash with a host's.
$(BUILD)/libevloop.o: $(OBJECTS) $(BUILD)/preload.o $(BUILD)/link.stamp
ifeq ($(SYSTEM),Darwin)
	$(LD) -r $(ARCHIVE_SYMBOLS:%=-exported_symbol _%) -o $@ $(filter %.o,$^)
else
	$(CC) -r -nostdlib -o $@ $(filter %.o,$^)
	$(OBJCOPY) $(ARCHIVE_SYMBOLS:%=--keep-global-symbol=%) $@
endif

$(ARCHIVE): $(BUILD)/libevloop.o
	rm -f $@
	$(AR) rcs $@ $<

install: install-static

# The pkg-config file does not require Lua's, because a host often brings its own Lua.
install-static: $(ARCHIVE)
	install -d '$(DESTDIR)$(INSTALL_INCLUDE)' '$(DESTDIR)$(INSTALL_LIB)/pkgconfig'
	install -m 644 src/evloop.h '$(DESTDIR)$(INSTALL_INCLUDE)'
	install -m 644 $(ARCHIVE) '$(DESTDIR)$(INSTALL_LIB)'
	printf '%s\n' 'prefix=$(PREFIX)' \
	  'includedir=$(patsubst $(PREFIX)/%,$${prefix}/%,$(INSTALL_INCLUDE))' \
	  'libdir=$(patsubst $(PREFIX)/%,$${prefix}/%,$(INSTALL_LIB))' \
	  'lua_version=$(LUA_VERSION)' '' \
	  'Name: evloop' \
	  'Description: An event loop for Lua $${lua_version}, with promises and async/await' \
	  'Version: $(word 2,$(subst -, ,$(notdir $(ROCKSPEC))))' \
	  'Cflags: -I$${includedir}' \
	  'Libs: -L$${libdir} -levloop $(strip $(SYSTEM_LIBS))' > $(BUILD)/evloop.pc
	install -m 644 $(BUILD)/evloop.pc '$(DESTDIR)$(INSTALL_LIB)/pkgconfig'

# Examples, and programs for the specs and benchmarks

EXAMPLE_HOSTS := $(addprefix $(BUILD)/hosts/,libuv glib frames threads)
BENCH_MODULES := $(BUILD)/bench/embedding.so $(BUILD)/bench/c_api.so

UV_CFLAGS = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags libuv))
UV_LIBS = $(shell pkg-config --libs libuv)
GLIB_CFLAGS = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags glib-2.0))
GLIB_LIBS = $(shell pkg-config --libs glib-2.0)

FLAGS_libuv = $(UV_CFLAGS) $(UV_LIBS)
FLAGS_glib = $(GLIB_CFLAGS) $(GLIB_LIBS)
FLAGS_frames = $(ARCHIVE)

hosts: all $(EXAMPLE_HOSTS) $(BUILD)/primes.so

spec-programs: hosts $(BUILD)/hosts/cplusplus $(BUILD)/mismatch/primes.so

$(BUILD)/hosts/frames: $(ARCHIVE)

$(EXAMPLE_HOSTS): $(BUILD)/hosts/%: examples/hosts/%.c $(BUILD)/compile.stamp
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) -o $@ $< $(FLAGS_$*) $(LUA_LIBS) -lm $(SYSTEM_LIBS)

$(BUILD)/primes.so: examples/hosts/primes.c $(BUILD)/compile.stamp
	$(COMPILE) $(LDFLAGS) $(SHARED) -o $@ $< $(SYSTEM_LIBS)

# The same module, for a version of the C API that does not exist. It also holds the header to C99.
$(BUILD)/mismatch/primes.so: examples/hosts/primes.c src/evloop.h $(BUILD)/compile.stamp
	@mkdir -p $(@D)
	sed 's/\(define EVLOOP_API_VERSION\) .*/\1 999/' src/evloop.h > $(@D)/evloop.h
	$(LINK) -std=c99 -pedantic-errors -fPIC -I$(@D) $(LUA_CFLAGS) $(SHARED) -o $@ $< $(SYSTEM_LIBS)

$(BUILD)/hosts/cplusplus: spec/hosts/cplusplus.cpp src/evloop.h $(ARCHIVE)
	@mkdir -p $(@D)
	$(CXX) -std=c++11 -pedantic-errors -Wall -Wextra -Werror -Isrc $(LUA_CFLAGS) $(SANITIZE_FLAGS) \
	  $(LDFLAGS) -o $@ $< $(ARCHIVE) $(LUA_LIBS) -lm $(SYSTEM_LIBS)

$(BENCH_MODULES): $(BUILD)/%.so: %.c $(BUILD)/compile.stamp
	@mkdir -p $(@D)
	$(COMPILE) $(UV_CFLAGS) $(LDFLAGS) $(SHARED) -o $@ $< $(UV_LIBS) $(SYSTEM_LIBS)

lint-clang-tidy: C_OPTIONS += $(UV_CFLAGS) $(GLIB_CFLAGS)
