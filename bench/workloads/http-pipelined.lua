-- As http, with 16 requests in each write.

return require "web.requesting"({ application = "echo", pipeline = 16, has_limit = true })
