-- As http, over TLS 1.3 on connections that stay open.

return require "web.requesting"({ application = "echo", secure = true })
