-- Makes a seeded stand-in for math.random, which gives the same numbers on every version of Lua.
return function(seed)
  return function(low, high)
    if not high then
      low, high = 1, low
    end
    seed = seed * 6364136223846793005 + 1442695040888963407
    return low + (seed >> 33) % (high - low + 1)
  end
end
