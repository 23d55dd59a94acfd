-- As serve, with 16 requests in each write.

return require "support.serving"(16, { must = 1.1, goal = 1.7 })
