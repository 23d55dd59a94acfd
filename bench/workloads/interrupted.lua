-- Main code computes, and is interrupted 1,000 times a second.

local ROUNDS, STEPS = 150000, 1000

local function churn(hash)
  for step = 1, STEPS do
    hash = hash * 31 + step
  end
  return hash
end

return require "support.interrupting"(function()
  local expected = churn(1)
  return function()
    for _ = 1, ROUNDS do
      assert(churn(1) == expected, "wrong result")
    end
  end
end)
