-- URLs, links and the choice of a proxy. No name is looked up.
local http = require "evloop.http"
local http_core = require "evloop.http_core"
local proxy = require "evloop.http.client.proxy"
local url = require "evloop.http.url"

describe("a URL", function()
  it("is taken as people write it", function()
    for text, expected in pairs {
      ["http://a.test"] = "http://a.test/",
      ["HTTP://A.Test:80?Q"] = "http://a.test/?Q",
      ["https://a.test:443/#part"] = "https://a.test/",
      ["https://a_b.test.:0080/"] = "https://a_b.test.:80/",
      ["http://a.test:/x"] = "http://a.test/x",
      ["http://10.0.0.1:8080/"] = "http://10.0.0.1:8080/",
      ["http://[::FFFF:1.2.3.4]:81/"] = "http://[::ffff:1.2.3.4]:81/",
      ["http://[fe80::1%25eth0]/"] = "http://[fe80::1%25eth0]/",
      ["http://a.test/a b/é?q=ü x&r=[1]"] = "http://a.test/a%20b/%C3%A9?q=%C3%BC%20x&r=[1]",
      ["http://a.test/100%/%41%4?%%20"] = "http://a.test/100%25/%41%254?%25%20",
      ["http://a.test/a/./b/../%2E%2e/c/.d/..?/../"] = "http://a.test/c/?/../",
      ["http://a.test//a@b\\{}"] = "http://a.test//a@b%5C%7B%7D",
    } do
      local parsed = assert(url.parse(text))
      assert.equal(expected, parsed.origin .. parsed.target)
    end
  end)

  it("has its parts", function()
    assert.same({
      scheme = "https",
      host = "fe80::1%eth0",
      port = 8443,
      authority = "[fe80::1]:8443",
      origin = "https://[fe80::1%25eth0]:8443",
      user = "a@b",
      password = "c:d e",
      target = "/",
    }, url.parse "https://a%40b:c:d e@[fe80::1%25eth0]:8443")
  end)

  it("is refused, with the cause and without its password, if it is ambiguous", function()
    for text, cause in pairs {
      ["a.test/x"] = "scheme",
      ["localhost:8080"] = "scheme",
      ["http:/a.test"] = "two slashes",
      ["ftp://a.test"] = "'ftp'",
      ["http:///x"] = "no host",
      ["http://a.test/\r\nHost: b"] = "control byte",
      ["http://a.test/\0"] = "control byte",
      ["http://a.test\\@b.test/"] = "backslash",
      ["http://me:secret@x@a.test/"] = "%40",
      ["http://me:secret/x@a.test/"] = "in a password",
      ["http://m%3Ae:secret@a.test/"] = "user has a colon",
      ["http://a.test:0"] = "port",
      ["http://a.test:65536"] = "port",
      ["http://a.test:99999999999999999999999"] = "port",
      ["http://a.test:8o"] = "port",
      ["http://::1/"] = "brackets",
      ["http://[::1/"] = "brackets",
      ["http://[::1]80/"] = "IPv6",
      ["http://[1.2.3.4]/"] = "IPv6",
      ["http://[1::2::3]/"] = "IPv6",
      ["http://[1:2:3:4:5:6:7]/"] = "IPv6",
      ["http://127.1/"] = "four decimal",
      ["http://0x7f000001/"] = "four decimal",
      ["http://010.0.0.1/"] = "four decimal",
      ["http://1.2.3.256/"] = "four decimal",
      ["http://bücher.test/"] = "xn--",
      ["http://a%2etest/"] = "'%'",
      ["http://a b/"] = "' '",
      ["http://a..test/"] = "empty label",
    } do
      local parsed, problem = url.parse(text)
      assert.is_nil(parsed, text)
      assert.matches(cause, problem, 1, true)
      assert.is_nil(problem:find "secret")
    end
  end)

  it("has the same target whether or not the client parses all of it", function()
    local pieces = { "/", ".", "..", "%2e", "%2E", "%", "4", "a", "?", "#" }
    local plain, state = 0, 1
    local function random(count)
      state = (state * 1103515245 + 12345) & 0x7fffffff
      return (state >> 8) % count
    end
    for _ = 1, 5000 do
      local text = "http://a.test/"
      for _ = 1, random(6) do
        text = text .. (random(4) == 0 and string.char(random(256)) or pieces[random(#pieces) + 1])
      end
      local start, target = http_core.split_url(text)
      assert.equal("http://a.test", start)
      if target then
        plain = plain + 1
        assert.equal(url.parse(text).target, target)
      end
    end
    assert.is_true(plain > 1000)
  end)
end)

describe("http.resolve", function()
  it("follows RFC 3986", function()
    for link, expected in pairs {
      [""] = "/b/c/d;p?q",
      ["g"] = "/b/c/g",
      ["./g/"] = "/b/c/g/",
      ["/g"] = "/g",
      ["?y"] = "/b/c/d;p?y",
      ["#s"] = "/b/c/d;p?q#s",
      ["g?y/../x#s/./x"] = "/b/c/g?y/../x#s/./x",
      ["."] = "/b/c/",
      [".."] = "/b/",
      ["../../../g"] = "/g",
      ["g..//..g"] = "/b/c/g..//..g",
      [" é x\n"] = "/b/c/%C3%A9%20x",
    } do
      assert.equal("http://a" .. expected, http.resolve("http://a/b/c/d;p?q#f", link))
    end
    assert.equal("https://g/", http.resolve("https://a/b", "//G:443"))
    assert.equal("mailto:a@b.test", http.resolve("http://a/", "mailto:a@b.test"))
  end)

  it("keeps credentials only for a link with no host", function()
    assert.equal("http://u:p%40@a/g", http.resolve("http://u:p%40@a/b", "g"))
    assert.equal("http://c/g", http.resolve("http://u:p@a/b", "//c/g"))
  end)

  it("gives the cause for a bad link, and raises for a bad base", function()
    for link, cause in pairs {
      ["/\\b"] = "backslash",
      ["a\nb"] = "control",
      ["http:g"] = "slashes",
    } do
      local absolute, problem = http.resolve("http://a/", link)
      assert.is_nil(absolute)
      assert.matches(cause, problem)
    end
    assert.error_matches(function()
      http.resolve("/b", "g")
    end, "'resolve'.*scheme")
  end)
end)

describe("no_proxy", function()
  local function is_direct(exceptions, place)
    local environment = { http = "localhost:1", exceptions = exceptions }
    return proxy.choose(environment, url.parse("http://" .. place), false) == nil
  end

  it("matches whole labels, addresses, networks and ports", function()
    for _, case in ipairs {
      { "*", "a.test" },
      { "x, A.test", "a.test", "b.test" },
      { "a.test", "b.a.test.", "ba.test" },
      { ".a.test", "a.test", "a.test.b" },
      { "*.a.test", "b.a.test", "test" },
      { "a.test:81", "a.test:81", "a.test" },
      { "10.0.0.1,0.2", "10.0.0.1", "10.0.0.2" },
      { "10.16.0.0/12", "10.31.255.1", "10.32.0.0" },
      { "0:0::1", "[::1]", "[::2]" },
      { "[::1]:81", "[::1]:81", "[::1]" },
      { "fc00::/7", "[fd12::1]", "252.0.0.1" },
    } do
      assert.is_true(is_direct(case[1], case[2]), case[1])
      assert.is_false(case[3] ~= nil and is_direct(case[1], case[3]), case[1])
    end
  end)
end)
