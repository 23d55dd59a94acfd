-- As serve, with 16 requests in each write.

return require "support.serving"(16)
