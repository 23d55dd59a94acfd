# Formatters and linters. `make lint` runs every lint-* target; each also runs alone.

CODE_FOLDERS := $(wildcard src lua spec bench examples scripts rockspec)
C_FILES := $(call find,$(CODE_FOLDERS),%.c)
C_HEADERS := $(call find,$(CODE_FOLDERS),%.h)
LUA_CODE := $(call find,$(CODE_FOLDERS),%.lua)

# Debian has neither of these. Each is fetched, unless the variable names another copy.
# StyLua is its author's npm package, because conda-forge's build parses only Lua 5.1.
ifndef STYLUA
  STYLUA := $(abspath $(DEPS))/stylua/node_modules/.bin/stylua
  STYLUA_SETUP := $(abspath $(DEPS))/stylua/.done
endif
ifndef LANGUAGE_SERVER
  LANGUAGE_SERVER := $(abspath $(DEPS))/language-server/bin/lua-language-server
  LANGUAGE_SERVER_SETUP := $(abspath $(DEPS))/language-server/.done
endif

LINTS := lint-clang-format lint-clang-tidy lint-stylua lint-luacheck lint-annotations

.PHONY: format lint check-project $(LINTS)

$(abspath $(DEPS))/stylua/.done:
	@scripts/setup $(@D) npm_packages @johnnymorganz/stylua-bin@2.5.2

$(abspath $(DEPS))/language-server/.done:
	@scripts/setup $(@D) conda_packages lua-language-server=3.17

format: $(STYLUA_SETUP)
	@scripts/need-packages clang-format
	@clang-format -i $(C_FILES) $(C_HEADERS)
	@$(STYLUA) $(LUA_CODE)

lint: need-LINT
	@$(MAKE) -k $(LINTS)

lint-clang-format:
	@clang-format --dry-run --Werror $(C_FILES) $(C_HEADERS)

lint-clang-tidy: $(LUA_SETUP)
	@printf '%s\n' $(filter-out spec/support/windows/%,$(C_FILES)) | \
	  xargs -P $(JOBS) -I FILE clang-tidy --quiet FILE -- $(C_OPTIONS)

lint-stylua: $(STYLUA_SETUP)
	@$(STYLUA) --check $(LUA_CODE)

lint-luacheck:
	@luacheck --quiet --no-color $(LUA_CODE) $(wildcard rockspec/*.rockspec)

lint-annotations: $(LANGUAGE_SERVER_SETUP)
	@$(LANGUAGE_SERVER) --check=lua --checklevel=Warning \
	  --configpath=$(CURDIR)/.luarc.json --logpath=$(abspath $(BUILD))/language-server

# The same for a user's project in the folder PROJECT, with its own .luarc.json.
check-project: $(LANGUAGE_SERVER_SETUP)
	@$(LANGUAGE_SERVER) --check=$(PROJECT) --checklevel=Warning --logpath=$(PROJECT)/log
