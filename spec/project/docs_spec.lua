-- Runs every Lua example of the documentation. Its `-->` comments give the lines that it prints.
-- The C examples are fragments, and are compiled.
local helpers = require "spec.support.helpers"

local function pages()
  local listing <close> = assert(io.popen "ls README.md docs/*.md")
  local paths = {}
  for path in listing:lines() do
    paths[#paths + 1] = path
  end
  return paths
end

local function examples_in(path, language)
  local file <close> = assert(io.open(path))
  local text, examples = file:read "a", {}
  for position, source in text:gmatch("()```" .. language .. "\n(.-)```") do
    local _, lines_before = text:sub(1, position):gsub("\n", "")
    examples[#examples + 1] = { line = lines_before + 1, source = source }
  end
  return examples
end

local function expected_output(source)
  local lines = {}
  for line in source:gmatch "%-%-> ([^\n]*\n)" do
    lines[#lines + 1] = line
  end
  return table.concat(lines)
end

local C_PROGRAM = [[
#include "host.h"
#include <uv.h>
extern const evloop_Api *ev;
extern evloop_Loop *loop;
extern lua_State *L;
extern uv_async_t async;
int handle_request(lua_State *);
%s
void fragment(void) { %s }
]]

-- A fragment's functions come first, and its statements after them.
local function compiles(source)
  local functions, statements = source:match "^(static .*}\n)(.*)"
  local command = "LD_PRELOAD= cc -fsyntax-only -Wall -Werror -Isrc -Iexamples/hosts "
    .. "$(pkg-config --cflags lua5.4) -xc -"
  local compiler = assert(io.popen(command, "w"))
  return compiler:write(C_PROGRAM:format(functions or "", statements or source)):close()
end

describe("the example at", function()
  for _, path in ipairs(pages()) do
    for _, example in ipairs(examples_in(path, "lua")) do
      local needs = example.source:find "^%-%- needs LuaSocket" and " #luasocket" or ""
      it(("%s:%d prints what it says%s"):format(path, example.line, needs), function()
        local status, stdout, stderr = helpers.run_lua(example.source)
        assert.equal("", stderr)
        assert.equal(0, status)
        assert.equal(expected_output(example.source), (stdout:gsub("\t", " ")))
      end)
    end
    for _, example in ipairs(examples_in(path, "c")) do
      it(("%s:%d compiles"):format(path, example.line), function()
        assert.is_true(compiles(example.source))
      end)
    end
  end
end)
