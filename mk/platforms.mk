# Other platforms, as far as a Linux machine can stand in for them.

.PHONY: windows test-windows test-musl test-portable

# Windows: compiled with MinGW, and run under Wine

MINGW := x86_64-w64-mingw32
# Without the preloader, one Wine process in thousands fails to start: the kernel has put its heap
# at an address that Windows programs need.
WINDOWS_PACKAGES := lua-busted gcc-mingw-w64-x86-64-win32 wine wine64 wine64-preloader
WINDOWS_LUA := $(abspath $(DEPS))/lua-windows
WINDOWS_BUILD := $(BUILD)-windows
WINDOWS_OBJECTS := $(SOURCES:%.c=$(WINDOWS_BUILD)/%.o)

# The other folders need OpenSSL, C hosts or Unix tools throughout.
WINDOWS_FOLDERS := $(addprefix spec/,platform scheduler background sync io worker socket)

$(WINDOWS_LUA)/.done:
	@scripts/setup $(@D) windows_lua $(MINGW)

$(WINDOWS_OBJECTS): $(WINDOWS_BUILD)/%.o: %.c | $(WINDOWS_LUA)/.done
	@mkdir -p $(@D)
	$(MINGW)-gcc -std=c11 -Isrc -I$(WINDOWS_LUA)/include $(WARNINGS) -Werror -O2 -MMD -MP -c -o $@ $<

$(WINDOWS_BUILD)/evloop/core.dll: $(WINDOWS_OBJECTS)
	@mkdir -p $(@D)
	$(MINGW)-gcc -shared -o $@ $^ $(WINDOWS_LUA)/bin/lua54.dll -lws2_32

$(WINDOWS_BUILD)/sys.dll: spec/support/windows/sys.c | $(WINDOWS_LUA)/.done
	@mkdir -p $(@D)
	$(MINGW)-gcc -I$(WINDOWS_LUA)/include $(WARNINGS) -Werror -shared -o $@ $< \
	  $(WINDOWS_LUA)/bin/lua54.dll

-include $(wildcard $(WINDOWS_OBJECTS:.o=.d))

windows: need-WINDOWS
	@$(MAKE) -s $(PARALLEL) $(WINDOWS_BUILD)/evloop/core.dll $(WINDOWS_BUILD)/sys.dll

test-windows: windows
	@scripts/run-wine $(WINDOWS_LUA) $(WINDOWS_BUILD) scripts/busted.lua $(BUSTED_FLAGS) \
	  $(or $(SPEC),$(WINDOWS_FOLDERS))

# Other Unix systems: another C library, and none of Linux's own facilities

MUSL_PACKAGES := musl-tools
MUSL_LUA := $(abspath $(DEPS))/lua-musl

$(MUSL_LUA)/.done:
	@CC=musl-gcc scripts/setup $(@D) sanitized_lua -O1

test-musl: need-MUSL
	@$(MAKE) -s $(MUSL_LUA)/.done
	@$(MAKE) -s demo CC=musl-gcc CFLAGS='-O2 -Werror' POLLER=poll LUA_DIR=$(MUSL_LUA) \
	  BUILD=$(BUILD)-musl

test-portable:
	@$(MAKE) test CPPFLAGS=-DEVLOOP_PORTABLE BUILD=$(BUILD)-portable
