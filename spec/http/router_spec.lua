local helpers = require "spec.support.helpers"
local http = require "evloop.http"

-- Each route answers with its own pattern and its parameters.
local function router_of(patterns)
  local routes = {}
  for _, pattern in ipairs(patterns) do
    routes[pattern] = function(request)
      return pattern, request.params
    end
  end
  local router = http.router(routes)
  return function(line)
    local method, target = line:match "(%S+) (%S+)"
    local answer, details = router { method = method, target = target }
    if type(answer) == "number" then
      return { answer, details.allow }
    end
    return { answer, details }
  end
end

describe("http.router", function()
  it("prefers a fixed segment to a parameter, and that to a star, from the left", function()
    local ask = router_of {
      "GET /",
      "GET /*",
      "GET /users/new",
      "GET /users/:id",
      "GET /users/:name/posts/:post",
      "GET /users/*",
      "GET /:kind/7/edit",
    }
    assert.same({ "GET /", {} }, ask "GET /")
    assert.same({ "GET /users/new", {} }, ask "GET /users/new?next=/a/b")
    assert.same({ "GET /users/:id", { id = "7" } }, ask "GET /users/7")
    assert.same(
      { "GET /users/:name/posts/:post", { name = "new", post = "3" } },
      ask "GET /users/new/posts/3"
    )
    assert.same({ "GET /users/*", { ["*"] = "7/edit" } }, ask "GET /users/7/edit")
    assert.same({ "GET /:kind/7/edit", { kind = "teams" } }, ask "GET /teams/7/edit")
    assert.same({ "GET /*", { ["*"] = "teams/7/" } }, ask "GET /teams/7/")
    assert.same({ "GET /users/*", { ["*"] = "" } }, ask "GET /users/")
    assert.same({ "GET /users/*", { ["*"] = "" } }, ask "GET /users")
  end)

  it("decodes each segment once, after splitting", function()
    local ask = router_of { "GET /a/b", "GET /café/:x", "GET /two%20words", "GET /:one" }
    assert.same({ "GET /:one", { one = "a/b" } }, ask "GET /a%2Fb")
    assert.same({ "GET /a/b", {} }, ask "GET /%61/b")
    assert.same({ "GET /café/:x", { x = "%41+" } }, ask "GET /caf%C3%A9/%2541+")
    assert.same({ "GET /two%20words", {} }, ask "GET /two%20words")
    assert.same({ "GET /:one", { one = ":one" } }, ask "GET /:one")
  end)

  it("takes the path of an absolute target", function()
    local ask = router_of { "/", "/a/:b" }
    assert.same({ "/a/:b", { b = "c" } }, ask "GET http://localhost:80/a/c?d")
    assert.same({ "/", {} }, ask "GET http://localhost?/a/c")
    assert.same({ 404 }, ask "OPTIONS *")
  end)

  it("gives 404, or 405 with the methods of every route that has the path", function()
    local ask = router_of { "GET /users/:id", "DELETE /users/:id", "POST /users/new" }
    for _, target in ipairs { "/", "/users", "/users/", "/users/7/", "//users/7", "/Users/7" } do
      assert.same({ 404 }, ask("GET " .. target))
    end
    assert.same({ 405, "DELETE, GET, HEAD" }, ask "POST /users/7")
    assert.same({ 405, "DELETE, GET, HEAD, POST" }, ask "PUT /users/new")
    assert.same({ "GET /users/:id", { id = "new" } }, ask "GET /users/new")
  end)

  it("answers HEAD by its own route, then by GET's, then by one for any method", function()
    local ask = router_of { "HEAD /a", "GET /a", "/a", "GET /b", "/b", "/c" }
    assert.equal("HEAD /a", ask("HEAD /a")[1])
    assert.equal("GET /b", ask("HEAD /b")[1])
    assert.equal("/c", ask("HEAD /c")[1])
    assert.equal("/b", ask("PURGE /b")[1])
  end)

  it("refuses malformed and ambiguous routes", function()
    for problem, patterns in pairs {
      ["must be a path or a method and a path"] = { "users", "get /a", "GET", "GET a", "", 1 },
      ["in its path"] = { "GET /a b", "/a?b", "/a#b", "/users/{id}" },
      ["only as its last segment"] = { "/*/a", "/a*", "/*.css", "/*/" },
      ["malformed parameter"] = { "/:", "/:id.json", "/:1" },
      ["more than 100 segments"] = { ("/a"):rep(101) },
      ["repeated parameter"] = { "/:id/:id" },
    } do
      for _, pattern in ipairs(patterns) do
        assert.matches(problem, helpers.failure_of(router_of, { pattern }))
      end
    end
    for _, pair in ipairs { { "GET /:a", "GET /:b" }, { "/a", "/%61" }, { "GET /*", "GET  /*" } } do
      assert.matches("matches the same requests as", helpers.failure_of(router_of, pair))
    end
    assert.matches("route '/a' needs a function", helpers.failure_of(http.router, { ["/a"] = 1 }))
    assert.matches("table expected", helpers.failure_of(http.router))
  end)

  it("finds each of 5,000 routes, and the deepest", function()
    local patterns = { ("/a"):rep(99) .. "/:last" }
    for index = 2, 5000 do
      patterns[index] = ("GET /api/kind%d/:id"):format(index)
    end
    local ask = router_of(patterns)
    for index = 2, 5000 do
      assert.equal(patterns[index], ask(("GET /api/kind%d/7"):format(index))[1])
    end
    assert.same({ last = "a" }, ask("GET " .. ("/a"):rep(100))[2])
    assert.same({ 404 }, ask("GET " .. ("/a"):rep(30000)))
  end)
end)
