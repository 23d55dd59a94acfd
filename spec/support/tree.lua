-- For the specs that inspect the project's own files.
local tree = {}

--- The lines that a shell command prints, sorted. Raises if the command fails.
function tree.lines_of(command)
  local pipe = assert(io.popen(command))
  local lines = {}
  for line in pipe:lines() do
    lines[#lines + 1] = line
  end
  assert(pipe:close())
  table.sort(lines)
  return lines
end

function tree.read(path)
  local file <close> = assert(io.open(path))
  return file:read "a"
end

return tree
