# Other releases of Lua 5.4. Those that no package has are imitated by changing Debian's sources.

.PHONY: test-newest-5.4 test-5.4.5 test-refused

NEWEST_LUA := $(abspath $(DEPS))/lua-newest-5.4
# The core, and the replacements for Lua's own functions. The loop thread's other specs take minutes.
NEWEST_SPECS := $(addprefix spec/,scheduler sync embed background/stock_differential_spec.lua)

$(NEWEST_LUA)/.done:
	@scripts/setup $(@D) conda_packages lua=5.4

# This Lua does not look in Debian's folders, where busted is.
test-newest-5.4: need-TEST $(NEWEST_LUA)/.done
	@$(MAKE) test LUA_DIR=$(NEWEST_LUA) BUILD=$(BUILD)-newest SPEC='$(or $(SPEC),$(NEWEST_SPECS))' \
	  EXTRA_PATH="$$($(LUA) -E -e 'print(package.path)');" \
	  EXTRA_CPATH="$$($(LUA) -E -e 'print(package.cpath)');"

ALTERED_LUA := $(abspath $(DEPS))/lua-altered

release = s/(define LUA_VERSION_RELEASE_NUM).*/\1 $1/
ALTER_32bits := s/(define LUA_32BITS)\s+0/\1 1/
ALTER_5.4.3 := $(call release,50403); /all options are invalid when stopped/s/return -1//
ALTER_5.4.5 := $(call release,50405); s/(lua_resetthread\)? \(lua_State \*L)\)/\1, lua_State *from)/; \
  s/lua_resetthread\(co\)/lua_resetthread(co, L)/

$(ALTERED_LUA)-%/.done:
	@CC='$(CC)' scripts/setup $(@D) altered_lua '$(ALTER_$*)'

# $(call check_syntax,alteration,sources)
check_syntax = $(CC) -I$(ALTERED_LUA)-$1/include $(C_OPTIONS) -Werror -fsyntax-only $2

test-5.4.5: need-BUILD $(ALTERED_LUA)-5.4.5/.done
	@$(call check_syntax,5.4.5,$(SOURCES))

# $(call expect_refusal,alteration,message)
define expect_refusal
$(call check_syntax,$1,src/module.c) 2>&1 | grep 'error: .*$2'
$(RUN) $(ALTERED_LUA)-$1/bin/lua -e 'assert(not pcall(require, "evloop")) require "evloop"' 2>&1 | grep '$2'
endef

test-refused: need-BUILD $(ALTERED_LUA)-5.4.3/.done $(ALTERED_LUA)-32bits/.done
	@$(MAKE) -s $(PARALLEL) all
	@$(call expect_refusal,5.4.3,evloop needs Lua 5.4.4 or later)
	@$(call expect_refusal,32bits,evloop needs a Lua with 64-bit integers)
