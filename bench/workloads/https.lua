-- As http, over TLS 1.3 on connections that stay open.

return require "web.requesting"(
  { must_on = require("web.children").LEVEL },
  { application = "echo", secure = true }
)
