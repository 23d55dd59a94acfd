-- An HTTP server echoes the path and one header of each request.

return require "web.requesting"({ application = "echo", has_limit = true })
