-- The memory that an HTTP server holds for a connection between its requests.

return require "web.idling"({ at_most = 4096 }, require("web.wire").get)
