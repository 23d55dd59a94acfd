-- The soak's accounts. Each end of a transfer enters what it has sent or received. After a round,
-- the two sides of every account must agree in number, size and checksum.

local ledger = {}

local NOISE = ("."):rep(50000):gsub(".", function()
  return string.pack("i8", math.random(0))
end)

ledger.NOISE = NOISE

--- From one byte to 256 KiB, with small sizes as likely as large ones.
function ledger.some_bytes()
  local first = math.random(#NOISE)
  return NOISE:sub(first, first + math.random(0, 1 << math.random(0, 18)))
end

local function checksum(bytes)
  local sum, padded = 0, bytes .. ("\0"):rep(31)
  for position = 1, #bytes, 32 do
    local a, b, c, d = string.unpack("i8i8i8i8", padded, position)
    sum = (((sum * 31 + a) * 31 + b) * 31 + c) * 31 + d
  end
  return sum
end

local accounts = {}

local function enter(name, side, bytes)
  accounts[name] = accounts[name] or { sent = { 0, 0, 0 }, received = { 0, 0, 0 } }
  local sums = accounts[name][side]
  sums[1], sums[2], sums[3] = sums[1] + 1, sums[2] + #bytes, sums[3] + checksum(bytes)
  return bytes
end

--- Enters one whole transfer, by default of `some_bytes`, and returns it.
function ledger.sent(name, bytes)
  return enter(name, "sent", bytes or ledger.some_bytes())
end

function ledger.received(name, bytes)
  return enter(name, "received", bytes)
end

local function describe(sums)
  return ("%7d transfers, %11d bytes, checksum %016x"):format(table.unpack(sums))
end

--- Describes an account whose sides differ, if there is one.
function ledger.imbalance()
  for name, account in pairs(accounts) do
    local sent, received = describe(account.sent), describe(account.received)
    if sent ~= received then
      return ("%s does not balance:\n  sent     %s\n  received %s"):format(name, sent, received)
    end
  end
end

function ledger.print()
  local lines = {}
  for name, account in pairs(accounts) do
    lines[#lines + 1] = ("%-22s %s"):format(name, describe(account.received))
  end
  table.sort(lines)
  print(table.concat(lines, "\n"))
end

return ledger
