local ev = require "evloop"
local helpers = require "spec.support.helpers"
local http = require "evloop.http"
local process = require "evloop.process"
local programs = require "spec.support.programs"

local await = ev.await

local HTML = { ["content-type"] = "text/html; charset=utf-8" }

describe("examples/crawl.lua", function()
  helpers.each_mode(function(mode)
    local function crawl(handler, ...)
      local server <close> = http.serve({ port = 0 }, handler)
      local site = ("http://%s:%d"):format(server:address())
      local result =
        await(ev.timeout(process.run(programs.example(mode, "crawl", { site, ... })), 60000))
      return result.code, result.stdout:gsub(site:gsub("%p", "%%%0"), ""), result.stderr
    end

    it("visits each page once, tries again after a failure, and lists broken links", function()
      local strays = 0
      local other <close> = http.serve({ port = 0 }, function()
        strays = strays + 1
        return 200
      end)
      local away, visits = ("http://%s:%d/"):format(other:address()), {}
      local pages = {
        ["/"] = [[<a href="docs/é x#top"> <A HREF='/old'> <img src="/flaky"> <a href="tel:1">]],
        ["/docs/é x"] = [[<a href="../"> <a href="gone?a&amp;b"> <a href="/down"> <a href="\x">]],
        ["/new"] = ('<a href="/away"> <a href="%s">'):format(away),
        ["/flaky"] = "",
      }
      local code, stdout, stderr = crawl(function(request)
        local path = request.path
        visits[path] = (visits[path] or 0) + 1
        if path == "/down" or path == "/flaky" and visits[path] == 1 then
          return 503
        elseif path == "/old" or path == "/away" then
          return 301, { location = path == "/old" and "new" or away }
        end
        return pages[path] and 200 or 404, HTML, pages[path]
      end)
      assert.equal(1, code)
      assert.equal(
        "\\x: the link is ambiguous: it has a backslash in its path, linked from /docs/%C3%A9%20x\n"
          .. "/docs/gone?a&b: 404, linked from /docs/%C3%A9%20x\n"
          .. "/down: 503, linked from /docs/%C3%A9%20x\n",
        stdout
      )
      assert.matches("8 of 8 checked, 3 broken\n$", stderr)
      assert.same({ 1, 2, 3, 0 }, { visits["/"], visits["/flaky"], visits["/down"], strays })
    end)

    it("has as many requests under way as its limit, and no more", function()
      local full, open, most = ev.promise(), 0, 0
      local code, stdout = crawl(function(request)
        if request.path == "/" then
          return 200, HTML, (("1234567"):gsub(".", '<a href="%0">'))
        end
        open, most = open + 1, math.max(most, open + 1)
        if open == 3 then
          full:resolve(ev.sleep(50))
        end
        await(full)
        open = open - 1
        return 204
      end, 3)
      assert.same({ 0, "", 3 }, { code, stdout, most })
    end)
  end)
end)
