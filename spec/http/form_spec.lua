local http = require "evloop.http"
local http_core = require "evloop.http_core"

describe("percent-encoding", function()
  it("keeps only unreserved bytes, and those that it is told to", function()
    assert.equal("aZ09-._~%20%2F%25%00%C3%A9", http_core.escape "aZ09-._~ /%\0é")
    assert.equal("/a%20b/%00%41", http_core.escape("/a b/\0%41", "/%"))
  end)

  it("decodes once, and leaves a stray percent sign alone", function()
    assert.equal("%41 é+", http_core.unescape "%2541%20%c3%A9+")
    assert.equal("a b+", http_core.unescape("a+b%2B", true))
    for _, text in ipairs { "", "%", "%4", "100%", "%zz", "%4g", "%%" } do
      assert.equal(text, http_core.unescape(text))
    end
  end)
end)

describe("a form", function()
  it("is encoded in the order of its names", function()
    local fields = { q = "a&b=c d", page = 2, all = false, tag = { "x", false, 1.5 }, none = {} }
    local text = "all=false&page=2&q=a%26b%3Dc%20d&tag=x&tag=false&tag=1.5"
    assert.equal(text, http.encode_form(fields))
    assert.equal("", http.encode_form {})
  end)

  it("is decoded as a browser does it", function()
    assert.same({}, http.decode_form "")
    assert.same(
      { a = { "1", "", "3" }, ["b c"] = "x=y é", flag = "", [""] = "z", odd = "5%" },
      http.decode_form "&a=1&b+c=x=y+%C3%A9&&a=&flag&=z&a=3&odd=5%&"
    )
  end)

  it("carries every byte", function()
    local bytes = {}
    for byte = 0, 255 do
      bytes[#bytes + 1] = string.char(byte)
    end
    local fields = { [table.concat(bytes)] = bytes }
    assert.same(fields, http.decode_form(http.encode_form(fields)))
  end)

  it("names what it cannot hold", function()
    for _, value in ipairs { print, { { 1 } }, { key = "value" }, { [2] = "hole" } } do
      assert.error_matches(function()
        http.encode_form { user = value }
      end, "bad argument to 'encode_form' %(field 'user' must be")
    end
    assert.error_matches(function()
      http.encode_form { "a" }
    end, "name must be a string")
    assert.error_matches(function()
      http.decode_form(nil)
    end, "string expected, got nil")
  end)
end)
