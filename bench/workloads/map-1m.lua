-- `map` over lists of 1,000,000 items.

return require "support.mapping"(1000000)
