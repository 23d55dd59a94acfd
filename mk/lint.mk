# Formatters and linters. `make lint` runs every lint-* target; each also runs alone.

CODE_FOLDERS := $(wildcard src lua spec bench examples scripts)
C_FILES := $(call find,$(CODE_FOLDERS),%.c)
C_HEADERS := $(call find,$(CODE_FOLDERS),%.h)
LUA_CODE := $(call find,$(CODE_FOLDERS),%.lua)

# Debian has neither StyLua nor the language server: those on PATH serve, or else conda-forge's.
TOOLS_DIR := $(abspath $(DEPS))/tools
TOOLS_SETUP := $(if $(shell command -v stylua >/dev/null && command -v lua-language-server),,\
  $(TOOLS_DIR)/.done)
TOOLS_BIN := $(if $(TOOLS_SETUP),$(TOOLS_DIR)/bin/)

LINTS := lint-clang-format lint-warnings lint-clang-tidy lint-stylua lint-luacheck lint-annotations

.PHONY: format lint $(LINTS)

$(TOOLS_DIR)/.done:
	@scripts/setup $(@D) conda_packages stylua=2.5 lua-language-server=3.17

format: $(TOOLS_SETUP)
	@scripts/need-packages clang-format
	@clang-format -i $(C_FILES) $(C_HEADERS)
	@$(TOOLS_BIN)stylua $(LUA_CODE)

lint:
	@scripts/need-packages $(LINT_PACKAGES)
	@$(MAKE) -k $(LINTS)

lint-clang-format:
	@clang-format --dry-run --Werror $(C_FILES) $(C_HEADERS)

# Between them, these variants compile every branch of the platform code.
lint-warnings:
	@for variant in POLLER=epoll POLLER=poll 'POLLER=select THREADS=0'; do \
	  $(MAKE) -s all spec-programs $$variant CFLAGS='-O2 -Werror' \
	    BUILD=$(BUILD)/lint-$$(echo $$variant | tr -cd a-z) || exit; \
	done

lint-clang-tidy: $(LUA_SETUP)
	@clang-tidy --quiet $(C_FILES) -- $(C_OPTIONS)

lint-stylua: $(TOOLS_SETUP)
	@$(TOOLS_BIN)stylua --check $(LUA_CODE)

lint-luacheck:
	@luacheck --quiet $(LUA_CODE) $(wildcard rockspec/*.rockspec)

lint-annotations: $(TOOLS_SETUP)
	@$(TOOLS_BIN)lua-language-server --check=lua --checklevel=Warning \
	  --configpath=$(CURDIR)/.luarc.json --logpath=$(abspath $(BUILD))/language-server
