-- The handler that serves a directory's files.

local conditions = require "evloop.http.conditions"
local ev = require "evloop"
local http_core = require "evloop.http_core"
local new_directory = require "evloop.http.directory"
local options = require "evloop.internal.options"
local router = require "evloop.http.router"

require("evloop.core").internal_code()

local find = string.find

local OUT_OF_DESCRIPTORS = { EMFILE = true, ENFILE = true }

local TYPES = {
  avif = "image/avif",
  css = "text/css; charset=utf-8",
  csv = "text/csv; charset=utf-8",
  gif = "image/gif",
  gz = "application/gzip",
  htm = "text/html; charset=utf-8",
  html = "text/html; charset=utf-8",
  ico = "image/vnd.microsoft.icon",
  jpeg = "image/jpeg",
  jpg = "image/jpeg",
  js = "text/javascript; charset=utf-8",
  json = "application/json",
  map = "application/json",
  md = "text/markdown; charset=utf-8",
  mjs = "text/javascript; charset=utf-8",
  mp3 = "audio/mpeg",
  mp4 = "video/mp4",
  ogg = "audio/ogg",
  otf = "font/otf",
  pdf = "application/pdf",
  png = "image/png",
  svg = "image/svg+xml",
  ttf = "font/ttf",
  txt = "text/plain; charset=utf-8",
  vtt = "text/vtt; charset=utf-8",
  wasm = "application/wasm",
  wav = "audio/wav",
  webm = "video/webm",
  webmanifest = "application/manifest+json",
  webp = "image/webp",
  woff = "font/woff",
  woff2 = "font/woff2",
  xhtml = "application/xhtml+xml",
  xml = "application/xml",
  zip = "application/zip",
}

---@param name string
---@return string
local function type_of(name)
  return TYPES[(name:match "^.*%.(.*)" or ""):lower()] or "application/octet-stream"
end

---Each file has one spelling, so that no other gets round a more specific route that guards it.
---@param name string
---@return boolean
local function is_plain(name)
  name = "/" .. name
  return not (find(name, "/.", 1, true) or find(name, "//", 1, true) or find(name, "\0", 1, true))
end

---@param file evloop.FoundFile
---@param status integer
---@param headers? table
---@return integer status
---@return table? headers
local function without_content(file, status, headers)
  if file.stream then
    file.stream:abort()
  end
  return status, headers
end

---@param request table
---@param name string
---@param file evloop.FoundFile
---@return integer status
---@return table? headers
---@return string|evloop.Stream|nil body
local function reply(request, name, file)
  local asked, size = request.headers, file.size
  local status = conditions.check(asked, file)
  if status then
    return without_content(file, status, { etag = file.etag, ["cache-control"] = "no-cache" })
  end
  file.type = file.type or type_of(name)
  local headers = {
    ["accept-ranges"] = "bytes",
    ["cache-control"] = "no-cache",
    ["content-type"] = file.type,
    ["last-modified"] = file.last_modified,
    etag = file.etag,
  }
  local first, last
  if asked.range and request.method == "GET" then
    first, last = conditions.range(asked, file, size)
  end
  if not first then
    headers["content-length"] = file.stream and size
    return 200, headers, file.content or file.stream
  elseif first > last then
    return without_content(file, 416, { ["content-range"] = "bytes */" .. size })
  end
  headers["content-range"] = ("bytes %d-%d/%d"):format(first, last, size)
  if file.content then
    return 206, headers, file.content:sub(first + 1, last + 1)
  end
  headers["content-length"] = last - first + 1
  ev.shield(ev.await, file.stream:seek("set", first))
  return 206, headers, file.stream
end

---@param dir string
---@return function handler
return function(dir)
  options.check_type("files", 1, dir, "string")
  options.refuse("files", dir == "" or find(dir, "\0", 1, true), "the path is empty or has a NUL")
  local directory = new_directory(dir)

  return function(request)
    local method, params = request.method, request.params
    if method ~= "GET" and method ~= "HEAD" then
      return router.refusal { GET = true }
    end
    local path = http_core.path_of(request.target)
    local name = params and params["*"] or http_core.unescape(path:sub(2))
    if not is_plain(name) or find(path, "%", 1, true) and find(path, "%%2[Ff]") then
      return router.refusal {}
    end
    local wants_index = path:byte(-1) == 47 -- a slash
    if wants_index then
      name = name .. "index.html"
    end

    ---@type boolean, any
    local ok, found = pcall(directory.find, directory, name)
    if not ok and OUT_OF_DESCRIPTORS[found.code] then
      return 503, { ["retry-after"] = 1 }
    elseif not ok then
      error(found, 0)
    elseif found == "directory" and not wants_index then
      -- A browser would take a backslash for a slash, and "/\host" for another site.
      local location = http_core.escape(path, "/%") .. "/" .. (request.target:match "%?.*" or "")
      return 301, { location = location }
    elseif type(found) ~= "table" then
      return router.refusal {}
    end
    return reply(request, name, found)
  end
end
