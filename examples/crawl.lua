-- Checks the links of a site: lua crawl.lua URL [LIMIT]
-- It follows links within the URL's origin, with at most LIMIT requests at a time, and prints those
-- that are broken. Progress goes to stderr. It needs evloop-http.
local ev = require "evloop"
local http = require "evloop.http"
local sync = require "evloop.sync"

local await = ev.await

local TRIES, FIRST_PAUSE_MS, MAX_PAGE = 3, 100, 16 << 20

local valid, start = pcall(http.resolve, arg[1], "")
local limit = math.tointeger(tonumber(arg[2] or 8))
if not (valid and start and limit and limit >= 1) then
  io.stderr:write("usage: crawl.lua URL [LIMIT]\n")
  os.exit(2)
end
local site = assert(http.resolve(start, "/"))

-- A redirect is treated as a link, so that none leads off the site.
local client <close> = http.client { stream = true, redirects = 0, timeout = 10000 }
local slots = sync.semaphore(limit)
local seen, broken, found, checked = { [start] = true }, {}, 0, 0

local function links_in(html)
  local links = {}
  for name, _, value in html:gmatch "%s(%a+)%s*=%s*([\"'])(.-)%2" do
    if name:lower() == "href" or name:lower() == "src" then
      links[#links + 1] = value:gsub("&amp;", "&")
    end
  end
  return links
end

-- Gives the status and the links. Only HTML is downloaded.
local function fetch(url)
  local _ <close> = await(slots:acquire())
  local response = await(client:request(url))
  local body <close> = response.body
  if response.status == 200 and (response.headers["content-type"] or ""):find "^text/html" then
    return response.status, links_in(await(body:read_all(MAX_PAGE)))
  end
  return response.status, { response.headers.location }
end

-- Gives the links, and what is wrong if anything is.
local function fetch_with_retries(url)
  for try = 1, TRIES do
    local ok, result, links = pcall(fetch, url)
    if ok and result < 400 then
      return links
    elseif try == TRIES or ok and result < 500 and result ~= 429 then
      return {}, ok and result or result.code
    end
    await(ev.sleep(FIRST_PAUSE_MS << (try - 1)))
  end
end

local function visit(group, url, from)
  found = found + 1
  local links, problem = fetch_with_retries(url)
  checked = checked + 1
  if problem then
    broken[#broken + 1] = ("%s: %s, linked from %s"):format(url, problem, from)
  end
  for _, link in ipairs(links) do
    local target, cause = http.resolve(url, link:match "^[^#]*")
    if not target then
      broken[#broken + 1] = ("%s: %s, linked from %s"):format(link, cause, url)
    elseif target:sub(1, #site) == site and not seen[target] then
      seen[target] = true
      group:spawn(visit, group, target, url)
    end
  end
end

local function show_progress()
  io.stderr:write(("%d of %d checked, %d broken\n"):format(checked, found, #broken))
end

local progress = ev.every(250, show_progress)
await(ev.group(visit, start, "the command line"))
progress:cancel()
show_progress()

table.sort(broken)
for _, line in ipairs(broken) do
  print(line)
end
os.exit(#broken == 0)
