-- The memory that an HTTP server holds for a connection between its requests.

return require "web.idling"(require("web.wire").get)
