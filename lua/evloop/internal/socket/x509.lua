-- LuaSec's certificate objects.

local calls = require "evloop.internal.socket.calls"
local copy = require("evloop.internal.options").copy
local core = require "evloop.core"

core.internal_code()

---@class evloop.socket.Certificate
---@field fields table as evloop.tls_core gives them
local Certificate = {}

local class = { __name = "X509 certificate", __index = Certificate }

---@param certificate any
---@return table
local function fields_of(certificate)
  if getmetatable(certificate) ~= class then
    error("bad self (a certificate expected; call it with a colon)", 3)
  end
  return certificate.fields
end

for method, field in pairs {
  getsignaturename = "signature",
  notafter = "not_after",
  notbefore = "not_before",
  pem = "pem",
  serial = "serial",
} do
  Certificate[method] = function(certificate)
    return fields_of(certificate)[field]
  end
end

for _, field in ipairs { "issuer", "subject" } do
  Certificate[field] = function(certificate)
    local entries = {}
    for index, entry in ipairs(fields_of(certificate)[field]) do
      entries[index] = copy(entry)
    end
    return entries
  end
end

---@param algorithm? string
---@return string? hex, string? err
function Certificate:digest(algorithm)
  algorithm = calls.check_string("digest", 1, algorithm or "sha1")
  local digest = fields_of(self).digests[algorithm]
  if not digest then
    return nil, ("digest algorithm not supported (%s)"):format(algorithm)
  end
  return ("%02x"):rep(#digest):format(digest:byte(1, -1))
end

---@return string? pem, string? type, integer? bits
function Certificate:pubkey()
  local fields = fields_of(self)
  return fields.key, fields.key_type, fields.key_bits
end

---@param fields? table
---@return evloop.socket.Certificate?
return function(fields)
  return fields and setmetatable({ fields = fields }, class)
end
