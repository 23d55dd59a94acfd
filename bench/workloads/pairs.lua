-- Main code goes over a large table with `pairs`, a loop that a safe point must guard against tasks
-- that add keys.

local KEYS, ROUNDS = 1000000, 12

return require "support.interrupting"(function()
  local numbers = {}
  for number = 1, KEYS do
    numbers["key" .. number] = number
  end
  return function()
    for _ = 1, ROUNDS do
      local sum = 0
      for _, number in pairs(numbers) do
        sum = sum + number
      end
      assert(sum == KEYS * (KEYS + 1) // 2, "wrong sum")
    end
  end
end)
