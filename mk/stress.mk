# The long tests: `make soak` and `make fuzz`.

SOAK_SECONDS ?= 300
FUZZ_SECONDS ?= 60

SOAK_PACKAGES := $(BUILD_PACKAGES) libssl-dev openssl zlib1g-dev
FUZZ_PACKAGES := $(BUILD_PACKAGES) clang libclang-rt-dev
FUZZERS := $(patsubst spec/stress/%.c,$(BUILD)/%,$(wildcard spec/stress/fuzz/*.c))
FUZZ_FLAGS := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ_OBJECTS := $(SOURCES:%.c=$(BUILD)/fuzz/%.o)

.PHONY: soak fuzz

soak: need-SOAK
	@$(MAKE) -s $(PARALLEL) http $(BUILD)/sys.so
	@$(RUN) $(LUA) spec/stress/soak/main.lua $(SOAK_SECONDS)

$(BUILD)/fuzz/%.o: %.c
	@mkdir -p $(@D)
	clang $(C_OPTIONS) -MMD -MP $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -c -o $@ $<

$(FUZZERS): $(BUILD)/fuzz/%: $(BUILD)/fuzz/spec/stress/fuzz/%.o $(FUZZ_OBJECTS)
	clang $(FUZZ_FLAGS) -fsanitize=fuzzer -o $@ $^ $(LUA_LIBS) $(SYSTEM_LIBS) \
	  $(if $(filter unpacker,$*),-Xlinker --wrap=luaL_loadbufferx)

$(BUILD)/fuzz/head $(BUILD)/fuzz/chunk: $(patsubst %,$(BUILD)/fuzz/src/http/%.o,head chunk fields)
$(BUILD)/fuzz/frame: $(BUILD)/fuzz/src/http/frame.o

# An input that fails is left beside the fuzzer, which replays it when given its name. A target may
# have a dictionary beside its source.
fuzz: need-FUZZ
	@$(MAKE) -s $(PARALLEL) $(FUZZERS)
	@for fuzzer in $(FUZZERS); do \
	  words=spec/stress/fuzz/$${fuzzer##*/}.dict; \
	  $$fuzzer -max_total_time=$(FUZZ_SECONDS) -verbosity=0 -print_final_stats=1 \
	    -artifact_prefix=$$fuzzer- $$(test -f $$words && echo -dict=$$words) || exit; \
	done
