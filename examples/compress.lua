-- Compresses files in the background, twice over, and prints their sizes: lua compress.lua FILE...
-- A worker on idle time changes the entries in place. A pool has copies, so it returns results.
local ev = require "evloop"
local fs = require "evloop.fs"
local worker = require "evloop.worker"
local await = ev.await

local LAST_CODE = 0xffff

-- LZW, with codes of two bytes. Those below 256 stand for themselves.
local function compress(text)
  local longer, next_code, output, code = {}, 256, {}, text:byte(1)
  for position = 2, #text do
    local byte = text:byte(position)
    local key = code << 8 | byte
    if longer[key] then
      code = longer[key]
    else
      output[#output + 1], code = string.pack(">I2", code), byte
      if next_code <= LAST_CODE then
        longer[key], next_code = next_code, next_code + 1
      end
    end
  end
  output[#output + 1] = code and string.pack(">I2", code)
  return table.concat(output)
end

local function expand(data)
  local words, output = {}, {}
  for byte = 0, 255 do
    words[byte] = string.char(byte)
  end
  for position = 1, #data, 2 do
    local previous = output[#output]
    local word = words[string.unpack(">I2", data, position)] or previous .. previous:sub(1, 1)
    if previous and #words < LAST_CODE then
      words[#words + 1] = previous .. word:sub(1, 1)
    end
    output[#output + 1] = word
  end
  return table.concat(output)
end

local function compress_in_place(entries, idler)
  for _, entry in ipairs(entries) do
    idler:work(function()
      if not entry.compressed then
        entry.data, entry.compressed = compress(entry.data), true
      end
    end)
  end
  return worker.current():delegate(entries, idler)
end

if #arg == 0 then
  io.stderr:write("usage: compress.lua FILE...\n")
  os.exit(2)
end

local texts, entries = {}, {}
for index, path in ipairs(arg) do
  texts[index] = await(fs.read_file(path))
  entries[index] = { name = path, data = texts[index], compressed = false }
end

local pool <close> = worker.pool()
local from_pool = pool:map(texts, compress)

local idler <close> = worker.current():create_worker { thread = false }
await(compress_in_place(entries, idler))

for index, data in ipairs(await(from_pool)) do
  assert(data == entries[index].data and expand(data) == texts[index])
  print(("%s: %d -> %d bytes"):format(entries[index].name, #texts[index], #data))
end
