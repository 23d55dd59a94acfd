-- Runs busted under the interpreter that runs this file; its own launcher picks the default Lua.
require "busted.runner" { standalone = false }
