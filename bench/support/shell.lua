-- What the benchmarks need to find and start other programs.

local shell = {}

function shell.quote(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

function shell.exists(path)
  local file <close> = io.open(path)
  return file ~= nil
end

---The Lua interpreter that runs this script.
function shell.interpreter()
  local index = 0
  while arg[index - 1] do
    index = index - 1
  end
  return arg[index]
end

---The path of a C program of the benchmarks, or nil where it is not built.
function shell.program(name)
  local path = (os.getenv "EVLOOP_BUILD" or "build/5.4") .. "/bench/" .. name
  return shell.exists(path) and path or nil
end

---The folder in which nginx and its Lua module are unpacked.
shell.NGINX_ROOT = os.getenv "EVLOOP_NGINX_LUA" or "build/deps/nginx-lua"

return shell
