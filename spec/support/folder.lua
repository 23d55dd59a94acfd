-- A temporary folder for one spec: `local dir <close> = folder()`, and `dir / "name"` is a path
-- in it. It does not go through evloop.
local helpers = require "spec.support.helpers"

local Folder = {}
Folder.__index = Folder

function Folder:__div(name)
  return self.path .. "/" .. name
end

--- Runs a shell command in the folder, and returns its output.
function Folder:shell(command)
  local pipe = assert(io.popen(("cd '%s' && %s"):format(self.path, command)))
  local output = pipe:read "a"
  assert(pipe:close())
  return output
end

--- Writes a file, and returns its path.
function Folder:put(name, content, mode)
  local file <close> = assert(io.open(self / name, mode or "wb"))
  assert(file:write(content))
  return self / name
end

function Folder:get(name)
  local file <close> = assert(io.open(self / name, "rb"))
  return file:read "a"
end

--- Gives a file a second name, so that write_file writes it in place.
function Folder:link(name, other)
  local path, second = self / name, self / other
  local command = helpers.windows and ('mklink /h "%s" "%s" >nul'):format(second, path)
    or ("ln '%s' '%s'"):format(path, second)
  assert(os.execute(command))
end

--- Opens a program with a local `dir`, which is the folder's path.
function Folder:script(source)
  return ("local dir = %q; "):format(self.path) .. source
end

function Folder:__close()
  local command = helpers.windows and 'rmdir /s /q "%s"' or "rm -rf '%s'"
  assert(os.execute(command:format(self.path)))
end

return function()
  if helpers.windows then
    local path = helpers.temporary_path() .. "d"
    assert(require("lfs").mkdir(path))
    return setmetatable({ path = path }, Folder)
  end
  local pipe <close> = assert(io.popen "mktemp -d")
  return setmetatable({ path = assert(pipe:read "l") }, Folder)
end
